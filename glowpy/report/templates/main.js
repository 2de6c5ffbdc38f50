// The tabs, the search, and the side panel that follows the selection through the compiler.

const MOST_MATCHES = 50;

// Each fills its section when that is first shown, and returns what brings the selection into view.
const VIEWS = new Map(
  Object.entries({
    graph: graphView,
    passes: passesView,
    kernels: kernelsView,
    arena: arenaView,
    time: timeView,
    summary: summaryView,
  }),
);
const revealers = new Map();
let shownView;

function show(name) {
  if (name === shownView) return;
  shownView = name;
  for (const tab of document.querySelectorAll("#tabs a"))
    tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  for (const section of document.querySelectorAll("section"))
    section.hidden = section.dataset.view !== name;
  if (!revealers.has(name))
    revealers.set(name, VIEWS.get(name)(document.querySelector("section:not([hidden])")));
  selection.clicked = null;
  revealers.get(name)();
}

function showLocation() {
  show(VIEWS.has(location.hash.slice(1)) ? location.hash.slice(1) : "graph");
}

function go(name) {
  location.hash = name;
  show(name);
}

function entry(label, remark, click, style = "") {
  return html(
    "button",
    { class: `entry ${style}`, click },
    html("span", {}, label),
    html("span", { class: "muted" }, remark),
  );
}

function nodeEntry(node) {
  const { name, operators } = facts.nodes[node];
  return entry(name, cut(operators.join(", "), 24), () => selection.set([node]));
}

// As plain text, so that a name can be copied for --output or trainable.
function nodeSections(node) {
  return facts.nodes[node].sections.map(([heading, lines]) =>
    html(
      "dl",
      { class: "facts" },
      html("dt", { class: "muted" }, heading),
      ...lines.map((line) => html("dd", {}, line)),
    ),
  );
}

function showTrail() {
  const trail = document.getElementById("trail");
  trail.replaceChildren();
  if (!selection.nodes.length) {
    const hint =
      "Click a node, a line, a kernel or a buffer. " +
      "What came from the same nodes of the model lights up in every view.";
    return filled(trail, {}, [html("p", { class: "muted" }, hint)]);
  }
  const steps = facts.steps.filter((step) => selection.touches(step.nodes));
  const passEntry = (pass) => {
    const count = linesSelected(pass);
    const open = () => {
      go("passes");
      passColumns.get(pass).open();
    };
    return entry(pass.name, count ? counted(count, "line") : "gone", open, count ? "" : "gone");
  };
  const stepEntry = (step) => {
    const time = step.time
      ? `${timeText(millisecondsOf(step))}, ${shareText(millisecondsOf(step))}`
      : isTimed
        ? "did not run"
        : "";
    return entry(
      `${facts.steps.indexOf(step)}: ${cut(step.title, 60).replaceAll("+", " + ")}`,
      time,
      () => go("kernels"),
    );
  };
  const noKernel =
    "None has this name. A view needs no kernel, " +
    "and two nodes that become one go on under one name.";
  return filled(trail, {}, [
    html(
      "div",
      { class: "bar" },
      html("h2", { class: "grow" }, "Following"),
      button("Clear", "Escape", () => selection.set([])),
    ),
    selection.nodes.flatMap((node) => [nodeEntry(node), ...nodeSections(node)]),
    html("h2", {}, "Kernels"),
    steps.length ? steps.map(stepEntry) : html("p", { class: "muted" }, noKernel),
    html("h2", {}, "Passes"),
    facts.passes.map(passEntry),
  ]);
}

function showMatches(query) {
  const wanted = query.trim().toLowerCase();
  const matches = ({ name, operators }) =>
    [name, ...operators].some((text) => text.toLowerCase().includes(wanted));
  const found = wanted ? [...facts.nodes.keys()].filter((node) => matches(facts.nodes[node])) : [];
  const isExact = (node) => facts.nodes[node].name.toLowerCase() === wanted;
  found.sort((a, b) => isExact(b) - isExact(a));
  const rest = found.length - MOST_MATCHES;
  const remark = rest > 0 ? `and ${rest} more` : wanted && !found.length ? "No node matches." : "";
  document
    .getElementById("matches")
    .replaceChildren(
      ...found.slice(0, MOST_MATCHES).map(nodeEntry),
      ...(remark ? [html("p", { class: "muted" }, remark)] : []),
    );
}

function start() {
  document.title = `${facts.name} - glowpy report`;
  document.getElementById("name").textContent = facts.name;
  document.getElementById("figures").textContent = [
    `${counted(facts.nodeCount, "node")} in ${counted(facts.steps.length, "kernel")}`,
    `arena ${bytesText(facts.arena.size)}`,
    isTimed ? timeText(totalTime) : "not timed",
  ].join(" · ");

  const search = document.getElementById("search");
  search.addEventListener("input", () => showMatches(search.value));
  addEventListener("keydown", (event) => {
    const isSearching = event.target === search;
    if (event.key === "Enter" && isSearching) document.querySelector("#matches button")?.click();
    if (event.key === "Escape") selection.set([]);
    if (event.key === "/" && !isSearching) {
      event.preventDefault();
      search.select();
    }
  });
  addEventListener("hashchange", showLocation);
  selection.listeners.push(showTrail, () => revealers.get(shownView)());
  showTrail();
  showLocation();
}

start();
