// The drawing of how the poison spread. The server has grouped the actions into boxes and columns.

import { count, h, number } from "./dom.js";

const ROW = 68;
const BOX = 54;

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  return node;
}

const label = (tally, noun) => (tally.count === 1 ? tally.top[0][0] : count(tally.count, noun));

/** Gives each box its left edge in percent, and its middle in pixels. Boxes go near those that they come from. */
function arrange({ boxes, links }) {
  const columns = [...new Set(boxes.map((box) => box.column))].map((column) => boxes.filter((box) => box.column === column));
  const height = Math.max(...columns.map((column) => column.length)) * ROW;
  const width = Math.min(72 / columns.length, 22);
  const pitch = Math.min((100 - width) / Math.max(columns.length - 1, 1), 45);
  const places = new Map();
  const pull = (box) => {
    const [main] = links.filter((link) => link.to === box.id).sort((a, b) => b.actions - a.actions);
    return main ? places.get(main.from).y : height;
  };
  columns.forEach((column, index) => {
    column.sort((a, b) => pull(a) - pull(b));
    column.forEach((box, row) => places.set(box.id, { x: index * pitch, y: (height + (2 * row + 1 - column.length) * ROW) / 2 }));
  });
  return { places, width, height };
}

export function drawSpread(spread, choose) {
  const { places, width, height } = arrange(spread);
  const lines = svg("svg", { viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none", "aria-hidden": true });
  const most = Math.max(4, ...spread.links.map((link) => link.actions));
  for (const link of spread.links) {
    const [from, to] = [places.get(link.from), places.get(link.to)];
    const middle = (from.x + width + to.x) / 2;
    const d = `M${from.x + width},${from.y} C${middle},${from.y} ${middle},${to.y} ${to.x},${to.y}`;
    lines.append(svg("path", { d, "stroke-width": 1.5 + (9 * link.actions) / most }));
  }
  const boxes = spread.boxes.map((box) => {
    const [agent, partition] = [label(box.agents, "agent"), label(box.partitions, "partition")];
    const title = `${agent} in ${partition}: ${count(box.actions, "action")}`;
    const node = h(
      box.column ? "button.box" : "button.box.poison",
      { title, onclick: () => choose(box.id, `${agent} in ${partition}`) },
      h("strong", agent), h("span.size", box.column || box.actions > 1 ? number(box.actions) : "poison"), h("span.where", partition),
    );
    const { x, y } = places.get(box.id);
    Object.assign(node.style, { left: `${x}%`, top: `${y - BOX / 2}px`, width: `${width}%`, height: `${BOX}px` });
    return node;
  });
  const drawing = h("div.drawing", lines, boxes);
  drawing.style.height = `${height}px`;
  const merged = spread.boxes.some((box) => box.agents.count > 1 || box.partitions.count > 1);
  return h(
    "section.card", { ariaLabel: "How it spread" },
    h("div.heading", h("h2", "How it spread"),
      h("span.quiet", `${count(spread.agents.count, "agent")}, ${count(spread.partitions.count, "partition")}. Choose a box to list its actions.`)),
    h("div.scroll", drawing),
    merged && h("div.leaders", leaders("Agents with most actions", spread.agents), leaders("Partitions with most actions", spread.partitions)),
  );
}

function leaders(title, { top }) {
  const rows = top.map(([text, size]) => {
    const bar = h("span.bar");
    bar.style.width = `${(100 * size) / top[0][1]}%`;
    return h("li", h("span.cut", { title: text }, text), h("span", bar), h("span.size", number(size)));
  });
  return h("div", h("h3", title), h("ol", rows));
}
