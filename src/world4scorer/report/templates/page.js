// The scene browser. Positions are metres in the ego frame (x forward, y left), and forward is drawn upward.
// Text from the data only ever reaches the page through textContent.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const BLUE = "#2458d3", RED = "#d63a2f", INK = "#171b24", LAST_STEP = 40;
const RAMP = [[214, 58, 47], [240, 180, 41], [15, 148, 136]];
const FILLS = { walkway: "#e9e7e1", road: "#d9dce1", route: "#c9d9f4", crosswalk: "#ffffff55", red: "#d63a2f38" };
const GRAVITY = ["nc", "dac", "tlc", "ddc", "ttc", "lk", "comfort"];
const FAULTS = { nc: "Collision", dac: "Off the road", tlc: "Red light", ddc: "Off the route", ttc: "Near miss", lk: "Out of lane", comfort: "Uncomfortable" };
const state = { index: 0, step: 0, by: "predicted", hover: -1, timer: null, view: null };

function element(tag, parent, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function ramp(score) {
  const part = score < 0.5 ? 0 : 1, share = 2 * score - part;
  return `rgb(${RAMP[part].map((from, c) => Math.round(from + share * (RAMP[part + 1][c] - from)))})`;
}

// PDMS reports the driving direction and gives it no weight.
const counts = (failure) => !failure.forgiven && !(failure.rule === "ddc" && data.metric === "PDMS");
const gravest = (scene) => scene.failures.filter(counts).sort((a, b) => GRAVITY.indexOf(a.rule) - GRAVITY.indexOf(b.rule))[0];
const stepOf = (failure) => Math.max(Math.round(10 * failure.time_s), 0);

function surface(canvas) {
  const { width, height } = canvas.getBoundingClientRect(), context = canvas.getContext("2d");
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.lineJoin = context.lineCap = "round";
  return [context, width, height];
}

function trace(context, points) {
  context.beginPath();
  points.forEach(([x, y]) => context.lineTo(x, y));
}

function stroke(context, points, colour, width, dash = []) {
  trace(context, points);
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.setLineDash(dash);
  context.stroke();
  context.setLineDash([]);
}

function corners([x, y, heading], front, rear, width) {
  const cos = Math.cos(heading), sin = Math.sin(heading);
  return [[front, 1], [-rear, 1], [-rear, -1], [front, -1]].map(([a, side]) =>
    [x + a * cos - side * width / 2 * sin, y + a * sin + side * width / 2 * cos]);
}

function poseAt(poses, step) {
  const before = poses[Math.floor(step / 5)], after = poses[Math.ceil(step / 5)], share = (step % 5) / 5;
  if (before[0] === null || after[0] === null) return null;
  const turn = Math.atan2(Math.sin(after[2] - before[2]), Math.cos(after[2] - before[2]));
  return [before[0] + share * (after[0] - before[0]), before[1] + share * (after[1] - before[1]), before[2] + share * turn];
}

function frame(scene, width, height) {
  const points = [[-8, 0], ...scene.rollout, ...scene.human, ...(scene.pool ? scene.pool.candidates.flat() : [])];
  const span = (axis, low, high) => [Math.max(Math.min(...points.map((p) => p[axis])), low), Math.min(Math.max(...points.map((p) => p[axis])), high)];
  const [back, ahead] = span(0, -15, 70), [right, left] = span(1, -30, 30);
  const scale = Math.min(height / Math.max(ahead - back + 14, 38), width / (left - right + 12));
  const at = ([x, y]) => [width / 2 - (y - (left + right) / 2) * scale, height / 2 - (x - (ahead + back) / 2 - 2) * scale];
  return { at, scale };
}

function drawMap(context, scene, at) {
  for (const kind of ["walkway", "road", "route", "crosswalk", "red", "lane"]) {
    for (const shape of scene.map) {
      if (!shape.kinds.includes(kind) || (kind === "red" && !shape.red[Math.floor(state.step / 5)])) continue;
      const path = new Path2D();
      for (const ring of shape.rings) {
        for (let i = 0; i < ring.length; i += 2) path[i ? "lineTo" : "moveTo"](...at([ring[i], ring[i + 1]]));
        path.closePath();
      }
      Object.assign(context, { fillStyle: FILLS[kind], strokeStyle: "#ffffffcc", lineWidth: 1 });
      if (kind === "lane") context.stroke(path); else context.fill(path, "evenodd");
    }
  }
}

function drawTop() {
  const scene = data.scenes[state.index], [context, width, height] = surface($("top"));
  const { at, scale } = (state.view = frame(scene, width, height));
  const line = (points) => [[0, 0], ...points].map(at);
  const box = (points, colour) => { trace(context, points.map(at)); context.fillStyle = colour; context.fill(); };
  context.fillStyle = "#f1f4ef";
  context.fillRect(0, 0, width, height);
  drawMap(context, scene, at);

  const blamed = scene.failures.filter(counts).map((failure) => failure.track);
  for (const track of scene.tracks) {
    const pose = poseAt(track.poses, state.step), [length, breadth] = track.size.map((size) => Math.max(size, 4 / scale));
    if (pose) box(corners(pose, length / 2, length / 2, breadth), blamed.includes(track.name) ? RED : "#6f7785");
  }
  if (scene.pool) {
    const scores = scene.pool[state.by], order = scores.map((_, k) => k).sort((a, b) => scores[a] - scores[b]);
    context.globalAlpha = 0.7;
    for (const k of order) stroke(context, line(scene.pool.candidates[k]), ramp(scores[k]), 1.3);
    context.globalAlpha = 1;
    if (state.hover >= 0) stroke(context, line(scene.pool.candidates[state.hover]), ramp(scores[state.hover]), 4);
  }
  stroke(context, line(scene.human), INK, 1.6, [5, 5]);
  stroke(context, line(scene.plan), "#fff", 5.5);
  stroke(context, line(scene.plan), BLUE, 3);

  const [breadth, front, rear] = scene.vehicle, ego = corners(scene.rollout[state.step], front, rear, breadth);
  box(ego, `${BLUE}99`);
  stroke(context, [...ego, ego[0]].map(at), BLUE, 1.5);
  const offRoad = scene.failures.find((failure) => failure.corner && stepOf(failure) === state.step);
  if (offRoad) {
    context.beginPath();
    context.arc(...at(ego[["front-left", "rear-left", "rear-right", "front-right"].indexOf(offRoad.corner)]), 6, 0, 2 * Math.PI);
    Object.assign(context, { strokeStyle: RED, lineWidth: 2.5 });
    context.stroke();
  }
  stroke(context, [[14, height - 14], [14 + 10 * scale, height - 14]], INK, 1.5);
  Object.assign(context, { fillStyle: INK, font: "11px system-ui, sans-serif" });
  context.fillText("10 m", 14, height - 20);
}

function drawRibbon() {
  const [context, width, height] = surface($("overlay"));
  const pairs = data.scenes[state.index].ribbon.map((pair) => (pair.flat().includes(null) ? null : pair.map(([u, v]) => [u * width, v * height])));
  const seen = pairs.filter(Boolean), sides = [0, 1].map((side) => seen.map((pair) => pair[side]));
  trace(context, [...sides[0], ...[...sides[1]].reverse()]);
  context.fillStyle = "#3d7bff66";
  context.fill();
  sides.forEach((side) => stroke(context, side, "#6ea0ff", 1.5));
  if (pairs[state.step]) stroke(context, pairs[state.step], "#fff", 2.5);
}

function setStep(step) {
  state.step = $("time").value = step;
  $("clock").textContent = `${(step / 10).toFixed(1)} s`;
  drawTop();
  drawRibbon();
}

function play(on) {
  clearInterval(state.timer);
  state.timer = on ? setInterval(() => setStep((state.step + 1) % (LAST_STEP + 1)), 100) : null;
  $("play").textContent = on ? "❚❚" : "▶";
}

function describe(scene) {
  $("token").textContent = scene.token;
  $("about").textContent = `${data.metric} ${scene.score} · ${scene.speed} m/s · command ${scene.command} · ${scene.log}`;
  $("cameras").hidden = !scene.pictures.length;
  scene.pictures.forEach((picture, k) => ($("cameras").querySelectorAll("img")[k].src = picture));
  $("outcomes").replaceChildren();
  for (const [rule, value] of Object.entries(scene.outcomes)) {
    if (rule !== "score") element("span", $("outcomes"), `${data.heads[rule]} ${Math.round(100 * value)}`, value === 0 ? "fail" : value < 0.8 ? "part" : "");
  }
  $("failures").replaceChildren();
  for (const failure of scene.failures) {
    const button = element("button", $("failures"));
    element("b", button, `${FAULTS[failure.rule]}: `);
    button.append(failure.reason + (failure.forgiven ? " (forgiven: the human fails too)" : counts(failure) ? "" : " (not part of PDMS)"));
    button.onclick = () => { play(false); setStep(stepOf(failure)); };
  }
  if (!scene.failures.length) element("p", $("failures"), "No rule failed.");
  if (scene.pool) {
    const { predicted, true: truth, chosen } = scene.pool, percent = (value) => Math.round(100 * value);
    element("p", $("failures"), `The planner expected ${percent(predicted[chosen])} of its choice. The best of its ${truth.length} candidates scores ${percent(Math.max(...truth))}.`);
  }
  $("colour").hidden = $("scale").hidden = !scene.pool;
}

const options = data.scenes.map((scene, index) => {
  if (!index || data.scenes[index - 1].group !== scene.group) element("p", $("list"), scene.group);
  const option = element("div", $("list")), failure = gravest(scene);
  option.setAttribute("role", "option");
  element("b", option, Math.round(scene.score)).style.color = scene.score < 50 ? RED : INK;
  element("span", option, failure ? FAULTS[failure.rule] : scene.outcomes.ep < 0.8 ? "Slow" : "Clean");
  element("small", option, scene.token);
  option.onclick = () => select(index);
  return option;
});

function select(index) {
  Object.assign(state, { index, hover: -1 });
  options.forEach((option, k) => option.setAttribute("aria-selected", k === index));
  const scene = data.scenes[index], failure = gravest(scene);
  $("tip").textContent = "";
  describe(scene);
  setStep(failure ? stepOf(failure) : 0);
}

$("time").oninput = (event) => { play(false); setStep(Number(event.target.value)); };
$("play").onclick = () => play(!state.timer);
for (const button of $("colour").children) {
  button.onclick = () => {
    state.by = button.dataset.by;
    for (const other of $("colour").children) other.setAttribute("aria-pressed", other === button);
    drawTop();
  };
}
$("top").onpointermove = (event) => {
  const pool = data.scenes[state.index].pool;
  if (!pool) return;
  const distances = pool.candidates.map((points) => Math.min(...points.map(state.view.at).map(([x, y]) => Math.hypot(x - event.offsetX, y - event.offsetY))));
  const k = (state.hover = Math.min(...distances) < 14 ? distances.indexOf(Math.min(...distances)) : -1);
  $("tip").textContent = k < 0 ? "" : `Candidate ${k}: predicted ${Math.round(100 * pool.predicted[k])}, true ${Math.round(100 * pool.true[k])}`;
  drawTop();
};
$("list").onkeydown = (event) => {
  const move = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  if (!move) return;
  event.preventDefault();
  select(Math.min(Math.max(state.index + move, 0), options.length - 1));
  options[state.index].scrollIntoView({ block: "nearest" });
};
addEventListener("resize", () => setStep(state.step));
select(0);
