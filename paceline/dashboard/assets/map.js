// The map of nodes. The server sends at most 2,000 tiles, however many nodes there are.

import { get } from "./api.js";
import { byId, h, show } from "./dom.js";
import { counted, number, percent, RESOURCES } from "./format.js";
import { layOut, paint } from "./map_paint.js";
import { go, link } from "./place.js";

const [canvas, groupBy] = ["map", "group-by"].map(byId);
let drawn = null;
let layout = null;
let chosen = -1;

export async function drawMap({ here, resource, signal }) {
  const { at, by, group, first, last } = here;
  const map = await get("map", { at, by, group, first, last }, signal);
  drawn = { map, resource };
  if (document.activeElement !== groupBy) {
    show(groupBy, h("option", { value: "" }, "No groups"), map.labels.map((label) => h("option", { value: label }, `By ${label}`)));
    groupBy.value = map.label ?? "";
  }
  byId("zoom-out").hidden = !first;
  byId("zoom-out").href = link({ group: null, first: null, last: null });
  paintMap();
}

export function paintMap() {
  if (!drawn) return;
  canvas.hidden = drawn.map.nodes === 0;
  layout = layOut(drawn.map, byId("map-frame").clientWidth);
  paint(canvas, layout, drawn.resource, layout.boxes[chosen]);
  byId("map-reading").className = drawn.map.nodes ? "quiet" : "empty";
  show(byId("map-reading"), layout.boxes[chosen] ? describe(layout.boxes[chosen].tile) : summary(drawn.map));
}

function summary({ nodes, nodes_per_tile: size }) {
  if (!nodes) return ["No node has joined. ", h("code", null, "paceline serve agent"), " adds one."];
  if (size > 1) return `${counted(nodes, "node")}, ${number(size)} to a tile. Open a tile to see its nodes.`;
  return `${counted(nodes, "node")}, one to a tile${drawn.resource === "gpu" ? ", with a cell for each GPU" : ""}.`;
}

function describe({ first, last, nodes = 1, lost, closed, fill, devices = [] }) {
  const failed = devices.filter((part) => part < 0).length;
  return [
    last ? `${first} to ${last}, ${counted(nodes, "node")}` : first,
    lost && (last ? `${lost} lost` : "lost"),
    closed && `${last ? `${closed} ` : ""}draining or cordoned`,
    ...Object.entries(RESOURCES).map(([name, label]) => name in fill && `${label} ${percent(fill[name])}`),
    devices.length && `${devices.filter((part) => part === 0).length} of ${counted(devices.length, "GPU")} free`,
    failed && `${failed} failed`,
  ].filter(Boolean).join(" · ");
}

function choose(index) {
  if (index === chosen) return;
  chosen = index;
  paintMap();
}

function openChosen() {
  const { tile, group } = layout?.boxes[chosen] ?? {};
  if (!tile) return;
  if (!tile.last) return go({ node: tile.first });
  chosen = 0;
  const name = group.value !== null ? `=${group.value}` : group.rest ? "rest" : "none";
  go({ by: drawn.map.label ?? "", group: name, first: tile.first, last: tile.last });
}

const under = ({ offsetX: x, offsetY: y }) =>
  layout?.boxes.findIndex((box) => x >= box.x && x < box.x + box.width + 2 && y >= box.y && y < box.y + box.height + 2) ?? -1;

// The tile in the next row up or down that is nearest to this column.
function beside(direction) {
  const { boxes } = layout;
  const from = boxes[chosen];
  const beyond = boxes.filter((box) => direction * (box.y - from.y) > 0);
  const row = beyond.filter((box) => box.y === beyond.at(direction > 0 ? 0 : -1).y);
  return row.length ? boxes.indexOf(row.findLast((box) => box.x <= from.x)) : chosen;
}

const MOVES = {
  ArrowLeft: () => Math.max(0, chosen - 1),
  ArrowRight: () => Math.min(layout.boxes.length - 1, chosen + 1),
  ArrowUp: () => beside(-1),
  ArrowDown: () => beside(1),
  Home: () => 0,
  End: () => layout.boxes.length - 1,
};

canvas.addEventListener("keydown", (event) => {
  if (event.key === "Enter") openChosen();
  if (!(event.key in MOVES) || !layout?.boxes.length) return;
  event.preventDefault();
  choose(layout.boxes[chosen] ? MOVES[event.key]() : 0);
  const [frame, { y, height }] = [byId("map-frame"), layout.boxes[chosen]];
  frame.scrollTop = Math.min(y, Math.max(frame.scrollTop, y + height - frame.clientHeight));
});
canvas.addEventListener("focus", () => choose(Math.max(chosen, 0)));
canvas.addEventListener("blur", () => choose(-1));
canvas.addEventListener("pointermove", (event) => choose(under(event)));
canvas.addEventListener("pointerleave", () => document.activeElement !== canvas && choose(-1));
canvas.addEventListener("click", (event) => {
  choose(under(event));
  openChosen();
});
groupBy.addEventListener("change", () => go({ by: groupBy.value, group: null, first: null, last: null }));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paintMap);
addEventListener("resize", paintMap);
