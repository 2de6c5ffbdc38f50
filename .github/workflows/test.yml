name: Test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install -e ".[test]"
      - name: Compile, run, save and load
        run: python tests/other_hosts.py
      - name: Build a bundle's program and run it
        shell: bash
        run: |
          glowpy compile examples/fashion/fashion.onnx -o bundle --embed-weights
          cmake -S bundle -B bundle/build -DCMAKE_RUNTIME_OUTPUT_DIRECTORY_RELEASE="$PWD/bundle" -DCMAKE_BUILD_TYPE=Release
          cmake --build bundle/build --config Release
          bundle/fashion
      - name: The tests that need no system's own tools
        if: matrix.system != 'ubuntu-latest'
        run: python -m pytest -q -n auto tests/graph tests/ops tests/passes tests/ir
      - name: All tests
        if: matrix.system == 'ubuntu-latest'
        run: python -m pytest -q -n auto
