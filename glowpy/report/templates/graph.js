// The graph before and after optimisation, side by side.

const TITLE_CHARACTERS = 28;
const LABEL_CHARACTERS = 34;
const FIRST_SCALE = 0.85;
const DRAG_PIXELS = 4;
const SMALLEST_LEGIBLE_SCALE = 0.35;
const MOST_DETAILS = 20;

function graphView(section) {
  const panes = [
    graphPane("As loaded", counted(facts.nodeCount, "node"), facts.before),
    graphPane("Optimised", counted(facts.steps.length, "kernel"), facts.after),
  ];
  section.append(...panes.map((pane) => pane.element));
  for (const pane of panes) pane.start();
  return () => panes.forEach((pane) => reveal(pane.scroller, { sideways: true }));
}

function graphPane(title, count, boxes) {
  const drawing = layOut(boxes);
  const unlabelled = new Set();
  const viewBox = `0 0 ${drawing.width} ${drawing.height}`;
  const picture = svg("svg", { viewBox }, drawn(boxes, drawing, 0, unlabelled));
  const scroller = html(
    "div",
    { class: "scroller canvas", tabindex: 0, scroll: labelNearby },
    picture,
  );
  let scale = 1;

  // Text is most of the cost of a large drawing, so a box gets its own when it comes near.
  function labelNearby() {
    if (scale < SMALLEST_LEGIBLE_SCALE) return;
    for (const item of unlabelled) {
      if (Math.abs(item.top * scale - scroller.scrollTop) > 2 * scroller.clientHeight) continue;
      item.label();
      unlabelled.delete(item);
    }
  }

  // The point at (x, y) in the pane stays where it is.
  function zoom(wanted, x = scroller.clientWidth / 2, y = scroller.clientHeight / 2) {
    const before = picture.getBoundingClientRect();
    const pane = scroller.getBoundingClientRect();
    const point = [(pane.left + x - before.left) / scale, (pane.top + y - before.top) / scale];
    scale = Math.min(2, Math.max(Math.min(fitted(), 1), wanted));
    picture.style.width = `${drawing.width * scale}px`;
    picture.classList.toggle("distant", scale < SMALLEST_LEGIBLE_SCALE);
    scroller.scrollTo(point[0] * scale - x, point[1] * scale - y);
    labelNearby();
  }

  function start() {
    zoom(FIRST_SCALE, 0, 0);
    const top = drawing.places[0].y * scale - BOX.height;
    const isNearTop = ({ y }) => y * scale > top && y * scale < top + scroller.clientHeight;
    const xs = drawing.places
      .filter(isNearTop)
      .map(({ x }) => x * scale)
      .sort((a, b) => a - b);
    scroller.scrollTo(xs[xs.length >> 1] - scroller.clientWidth / 2, top);
    new ResizeObserver(labelNearby).observe(scroller);
  }

  scroller.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const pane = scroller.getBoundingClientRect();
      zoom(
        scale * Math.exp(-event.deltaY / 400),
        event.clientX - pane.left,
        event.clientY - pane.top,
      );
    },
    { passive: false },
  );
  panByDragging(picture, scroller);

  const fitted = () =>
    Math.min(scroller.clientWidth / drawing.width, scroller.clientHeight / drawing.height);
  const bar = html(
    "div",
    { class: "bar" },
    html("h2", {}, title),
    html("span", { class: "muted grow" }, count),
    button("−", "Zoom out (Ctrl and the wheel)", () => zoom(scale / 1.5)),
    button("+", "Zoom in (Ctrl and the wheel)", () => zoom(scale * 1.5)),
    button("Fit", "Show the whole graph", () => zoom(fitted())),
    button("1:1", "Actual size", () => zoom(1)),
  );
  return { element: html("div", { class: "pane" }, bar, scroller), scroller, start };
}

function panByDragging(picture, scroller) {
  let distance = 0;
  picture.addEventListener("pointerdown", () => (distance = 0));
  picture.addEventListener("pointermove", ({ buttons, movementX, movementY, pointerId }) => {
    if (buttons !== 1) return;
    scroller.scrollBy(-movementX, -movementY);
    distance += Math.hypot(movementX, movementY);
    // The click at the end of a drag then goes to the picture, and selects nothing.
    if (distance > DRAG_PIXELS) picture.setPointerCapture(pointerId);
  });
}

// `top` is where this drawing lies in the whole. Each box joins `unlabelled`.
function drawn(boxes, { places, arrows }, top, unlabelled) {
  const paths = boxes.map((box, at) => {
    return arrows[at] && selection.bind(svg("path", { class: "arrow", d: arrows[at] }), box.nodes);
  });
  return [...paths, ...boxes.map((box, at) => drawnBox(box, places[at], top, unlabelled))];
}

function drawnBox(box, { x, y, width, height, bodies }, top, unlabelled) {
  const outline = svg("rect", { width, height, rx: 6 });
  const face = selection.bind(svg("g", { class: `box ${box.kind}` }, outline), box.nodes);
  unlabelled.add({ top: top + y, label: () => filled(face, {}, labels(box, width / 2)) });

  const inset = BOX.height + BOX.heading;
  let left = (width - sum(bodies.map((body) => body.width))) / 2;
  const inside = bodies.map((body) => {
    const transform = `translate(${left} ${inset})`;
    left += body.width;
    const frame = { x: 4, y: -BOX.heading, width: body.width - 8, height: height - BOX.height - 4 };
    return svg(
      "g",
      { transform },
      svg("rect", { class: "body", rx: 4, ...frame }),
      svg("text", { class: "role", x: body.width / 2, y: -4 }, body.role),
      drawn(body.boxes, body, top + y + inset, unlabelled),
    );
  });
  return svg("g", { transform: `translate(${x - width / 2} ${y})` }, face, inside);
}

function labels({ title, type, nodes, details }, x) {
  const more = nodes.length > 1 ? ` +${nodes.length - 1}` : "";
  const name = nodes.length
    ? ending(facts.nodes[nodes[0]].name, LABEL_CHARACTERS - more.length) + more
    : "";
  const line = (text, style, at) =>
    svg("text", { x, y: (name ? 15 : 22) + 14 * at, class: style }, text);
  const tip = [nodes.length ? namesOf(nodes) : title, type, ...details.slice(0, MOST_DETAILS)];
  return [
    svg("title", {}, tip.join("\n")),
    line(cut(title, TITLE_CHARACTERS), "title", 0),
    line(cut(type, LABEL_CHARACTERS), "type", 1),
    name && line(name, "type", 2),
  ];
}

// Exporters' names are paths, which differ at the end.
function ending(text, most) {
  return text.length <= most ? text : `…${text.slice(1 - most)}`;
}
