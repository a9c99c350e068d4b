// The large picture, its title, the small pictures on the mode buttons, and the pointer's readout.

let shown = null; // { scene, mode }
let pointer = null; // { x, y }, each from 0 to 1
let highlighted = null; // the label under the pointer
let latestDraw = 0;

const fileName = (key) => key.split("/").at(-1);

function showTitle(image, mode) {
  const partner = mode === "mix" && image.preview.partner;
  const facts = [`Row ${image.row}`, image.label];
  if (partner) facts.push(`pasted onto ${partner.label || fileName(partner.key)} (row ${partner.row})`);
  Object.assign($("key"), { textContent: fileName(image.key), title: image.key });
  $("label").textContent = $("label").title = facts.filter(Boolean).join(" · ");
}

function showAbsent() {
  const { wanted, command } = missingImage();
  $("wanted").textContent = wanted;
  $("command").textContent = command;
  $("key").textContent = $("label").textContent = "";
}

async function drawStage() {
  const [turn, image] = [++latestDraw, currentImage()];
  $("stage").ariaBusy = true;
  const scene = image && (await loadScene(image, state.level, state.topN));
  if (turn !== latestDraw) return; // something newer was asked for meanwhile

  $("frame").hidden = !scene;
  $("absent").hidden = Boolean(scene);
  shown = scene && { scene, mode: canDraw(state.mode, scene) ? state.mode : "borders" };
  if (shown) {
    const ratio = ratioOf(shown.mode, scene);
    $("frame").style.setProperty("--ratio", ratio);
    painters[shown.mode](fitted($("view"), ratio), scene);
    showTitle(image, shown.mode);
  } else {
    showAbsent();
  }
  modeButtons.forEach(drawModeButton);
  highlighted = undefined;
  drawPointer();
  $("stage").ariaBusy = false;
}

function drawModeButton(button) {
  const { value: mode, firstChild: canvas } = button;
  button.ariaPressed = mode === (shown ?? state).mode;
  button.disabled = !shown || !canDraw(mode, shown.scene);
  const context = fitted(canvas, shown ? ratioOf(mode, shown.scene) : 1);
  if (canvas.clientWidth && !button.disabled) painters[mode](context, shown.scene);
}

function labelUnderPointer() {
  if (!shown || !pointer) return null;
  const { width, height, labels } = shown.scene.map;
  const index = (share, extent) => clamp(Math.floor(share * extent), 0, extent - 1);
  return labels[index(pointer.y, height) * width + index(pointer.x, width)];
}

function drawPointer() {
  const label = labelUnderPointer();
  if (label === highlighted) return;
  highlighted = label;
  const context = fitted($("highlight"), $("view").width / $("view").height);
  $("readout").classList.toggle("pointing", label !== null);
  if (label === null) {
    $("readout").textContent = shown ? "Point at a superpixel for its number and area." : "";
    return;
  }
  const { map, areas, chosen } = shown.scene;
  const percent = ((100 * areas[label]) / map.labels.length).toFixed(1);
  const choice = chosen.has(label) ? ", chosen" : "";
  $("readout").textContent = `Superpixel ${label}: ${areas[label]} px, ${percent}% of the image${choice}`;
  paintHighlight(context, shown.scene, label);
}

listeners.push(drawStage);
