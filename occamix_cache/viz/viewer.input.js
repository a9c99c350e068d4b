// What each click and key does.

function stepImage(by) {
  const found = matching();
  const at = found.indexOf(currentImage());
  if (found.length) update({ row: found.at(at < 0 ? 0 : (at + by) % found.length).row });
}

function stepMode() {
  const usable = modeButtons.filter((button) => !button.disabled).map((button) => button.value);
  if (usable.length) update({ mode: usable[(usable.indexOf(state.mode) + 1) % usable.length] });
}

function setTopN(topN) {
  if (!model) return;
  const showsTopN = ["attention", "chosen", "mix"].includes(state.mode);
  update({ topN, mode: showsTopN ? state.mode : "chosen" });
}

function setSearch(search) {
  state.search = search;
  update({ row: searchedRow() ?? (currentImage() ?? matching()[0] ?? imageAt.get(state.row) ?? images[0]).row });
}

function toggleOrder() {
  state.fewest = !state.fewest;
  update({ row: ((state.fewest && matching()[0]) || state).row });
}

const keys = {
  arrowleft: () => stepImage(-1),
  arrowright: () => stepImage(1),
  arrowup: () => update({ level: state.level + 1 }),
  arrowdown: () => update({ level: state.level - 1 }),
  "-": () => setTopN(state.topN - 1),
  "+": () => setTopN(state.topN + 1),
  "=": () => setTopN(state.topN + 1), // + without Shift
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
  const action = (event.target === $("search") ? keysWhileTyping : keys)[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault(); // or a slider that has the focus would move too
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
$("level").oninput = () => update({ level: $("level").valueAsNumber });
if (model) $("top-n").oninput = () => setTopN($("top-n").valueAsNumber);
for (const button of modeButtons) button.onclick = () => update({ mode: button.value });

addEventListener("hashchange", () => update(readAddress()));
update(readAddress());
new ResizeObserver(drawStage).observe($("well"));
