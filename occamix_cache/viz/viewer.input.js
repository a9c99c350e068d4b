// What each click and key does.

function stepImage(by) {
  const list = listed();
  const at = list.indexOf(currentImage());
  if (list.length) update({ row: list.at(at < 0 ? 0 : (at + by) % list.length).row });
}

function stepMode() {
  const usable = modeButtons.filter((button) => !button.disabled).map((button) => button.value);
  if (usable.length) update({ mode: usable[(usable.indexOf(currentMode()) + 1) % usable.length] });
}

const stepped = (stops, value, by) => stops[clamp(nearest(stops, value) + by, 0, stops.length - 1)];
const stepQ = (by) => update({ q: stepped(qStops(), state.q, by) });
const stepTopN = (by) => preview?.topN && setTopN(stepped(preview.topNs, state.topN, by));

function setTopN(topN) {
  const showsTopN = ["mix", "shifted"].includes(mixerOf[state.mode]);
  update({ topN, mode: showsTopN ? state.mode : "chosen" });
}

function toggleOrder() {
  state.fewest = !state.fewest;
  update({ row: ((state.fewest && listed()[0]) || state).row });
}

const keys = {
  arrowleft: () => stepImage(-1),
  arrowright: () => stepImage(1),
  arrowup: () => stepQ(1),
  arrowdown: () => stepQ(-1),
  "-": () => stepTopN(-1),
  "+": () => stepTopN(1),
  "=": () => stepTopN(1), // + without Shift
  m: stepMode,
  "/": () => $("search").select(),
  escape: () => setSearch(""),
};
const keysWhileTyping = {
  arrowup: keys.arrowup,
  arrowdown: keys.arrowdown,
  escape: keys.escape,
  enter: () => $("search").blur(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.type === "range" && event.key.startsWith("Arrow")) return; // the slider moves itself
  const action = (event.target === $("search") ? keysWhileTyping : keys)[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
});

$("view").onpointermove = $("view").onpointerdown = (event) => {
  const box = $("view").getBoundingClientRect();
  pointer = { x: (event.clientX - box.left) / box.width, y: (event.clientY - box.top) / box.height };
  drawPointer();
};
$("view").onpointerleave = (event) => {
  if (event.pointerType !== "touch") pointer = null; // a finger's stays until the next touch
  drawPointer();
};
addEventListener("pointerdown", (event) => {
  if (event.target !== $("view")) pointer = null;
  drawPointer();
});

$("previous").onclick = keys.arrowleft;
$("next").onclick = keys.arrowright;
$("fewest").onclick = toggleOrder;
$("search").oninput = () => setSearch($("search").value);
if (data.qRange) $("level").oninput = () => update({ q: qStops()[$("level").valueAsNumber] });
if (preview?.topN) $("top-n").oninput = () => setTopN(preview.topNs[$("top-n").valueAsNumber]);
for (const button of modeButtons) button.onclick = () => update({ mode: button.value });

addEventListener("hashchange", readAddress);
readAddress();
new ResizeObserver(drawStage).observe($("well"));
