// The row of figures at the top of the overview.

import { byId, h, show } from "./dom.js";
import { amount, counted, duration, number, percent, RESOURCES } from "./format.js";
import { meter } from "./parts.js";

const total = (name, figure, aside, below) =>
  h("div", { class: "panel", "data-key": name },
    h("dt", null, name),
    h("dd", null, h("div", { class: "figure" }, figure, " ", h("span", { class: "quiet" }, aside)), below));

const note = (text, alarm) => h("div", { class: alarm ? "quiet alarm" : "quiet" }, text);

export function drawTotals({ overview, now }) {
  const { nodes, jobs, used, capacity, longest_wait_since: since } = overview;
  const unwell = [nodes.lost && `${number(nodes.lost)} lost`, nodes.closed && `${number(nodes.closed)} draining or cordoned`];
  const all = nodes.ready + nodes.closed + nodes.lost;
  const allocated = Object.entries(RESOURCES).filter(([name]) => capacity[name]).map(([name, label]) => {
    const part = used[name] / capacity[name];
    return total(`${label} allocated`, percent(part), `${amount(name, used[name])} of ${amount(name, capacity[name])}`, meter(part));
  });
  show(byId("totals"),
    total("Nodes", number(nodes.ready), "ready", note(unwell.filter(Boolean).join(", ") || (all ? "none lost" : "none has joined"), nodes.lost)),
    allocated,
    total("Running", number(jobs.running), jobs.running === 1 ? "job" : "jobs", note(counted(overview.runs, "run"))),
    total("Pending", number(jobs.pending), jobs.pending === 1 ? "job" : "jobs",
      note(since === null ? "nothing waits for room" : `longest wait ${duration(now - since)}`)));
}
