// The view. It is kept in the address, so a reload, Back or a colleague sees the same.

const modeButtons = [...document.getElementsByName("mode")];
const modes = modeButtons.map((button) => button.value);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const cellCount = model ? model.grid[0] * model.grid[1] : 1;
const state = {};
const listeners = [];
let retry;

function update(changes) {
  Object.assign(state, changes);
  state.level = clamp(state.level, 0, levels.length - 1);
  state.topN = clamp(state.topN, 1, cellCount);
  writeAddress();
  for (const listener of listeners) listener();
}

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const number = (name, otherwise) => (/^\d{1,15}$/.test(fields.get(name)) ? Number(fields.get(name)) : otherwise);
  const q = number("q", data.q);
  const distances = levels.map((level) => Math.abs(level.q - q));
  return {
    row: number("row", images[0].row),
    level: distances.indexOf(Math.min(...distances)),
    mode: modes.find((mode) => mode === fields.get("mode")) ?? (model ? "mix" : "borders"),
    topN: number("top_n", model?.topN ?? 1),
    fewest: fields.get("order") === "fewest",
    search: fields.get("search") ?? "",
  };
}

function writeAddress() {
  const fields = new URLSearchParams({ row: state.row, q: levels[state.level].q, mode: state.mode });
  if (model) fields.set("top_n", state.topN);
  if (state.fewest) fields.set("order", "fewest");
  if (state.search) fields.set("search", state.search);
  clearTimeout(retry);
  try {
    history.replaceState(null, "", `#${fields}`);
  } catch {
    // Browsers limit how often the address changes. Some throw, and some ignore the call.
  }
  if (location.hash !== `#${fields}`) retry = setTimeout(writeAddress, 1000);
}
