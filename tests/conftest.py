import os
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# So that no test depends on an earlier run, or leaves anything in the user's cache. The GPU check
# has a cache of its own, through which its stages share their kernels.
if not os.environ.get("GLOWPY_TEST_GPU"):
    _cache = tempfile.TemporaryDirectory(prefix="glowpy-cache-")
    os.environ["GLOWPY_CACHE"] = _cache.name
os.environ["GLOWPY_NO_CACHE"] = "1"
