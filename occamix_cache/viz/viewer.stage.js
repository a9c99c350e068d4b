// The large picture, its title, the small pictures on the mode buttons, and the pointer's readout.

let shown = null; // the large picture's { scene, mode }, and the map of what is visible in it
let pointer = null; // { x, y }, each from 0 to 1
let highlighted = null; // the label under the pointer
let latestDraw = 0;

// The scene of each mode that can be drawn.
async function loadScenes(image) {
  const stored = await loadScene(image.maps[currentLevel()], { photo: data.photos[image.row] });
  const { map, heat, cells } = image.preview ? currentView(image) : {};
  const [photo, partner] = [image.row, image.preview?.partner.row].map((row) => preview?.photos[row]);
  const view = map && (await loadScene(map, { photo, partner, heat }));
  const sceneOf = (mode) =>
    mixerOf[mode] ? { ...view, mix: currentMix(image, mixerOf[mode]), cells: cells?.slice(0, currentTopN()) } : stored;
  return new Map(modes.filter((mode) => canDraw(mode, image)).map((mode) => [mode, sceneOf(mode)]));
}

const ratioOf = ({ map }) => map.width / map.height;
const isMix = (mode) => painters[mode] === paintMix;

async function drawStage() {
  const [turn, image, mode] = [++latestDraw, currentImage(), currentMode()];
  $("stage").ariaBusy = true;
  const scenes = image ? await loadScenes(image) : new Map();
  if (turn !== latestDraw) return; // something newer was asked for meanwhile

  const scene = scenes.get(mode);
  $("stage").classList.toggle("empty", !scene);
  shown = scene && { scene, mode, visible: isMix(mode) ? pastedMap(scene) : scene.map };
  if (scene) {
    $("frame").style.setProperty("--ratio", ratioOf(scene));
    painters[mode](fitted($("view"), ratioOf(scene)), scene);
    Object.assign($("key"), { textContent: fileName(image.key), title: image.key });
    $("label").textContent = $("label").title = [`Row ${image.row}`, image.label].filter(Boolean).join(" · ");
  }
  for (const button of modeButtons) drawModeButton(button, scenes.get(button.value));
  highlighted = undefined;
  drawPointer();
  $("stage").ariaBusy = false;
}

function drawModeButton(button, scene) {
  const { value: mode, firstChild: canvas } = button;
  button.ariaPressed = mode === currentMode();
  button.disabled = !scene;
  const context = fitted(canvas, scene ? ratioOf(scene) : 1);
  if (canvas.clientWidth && scene) painters[mode](context, scene);
  if (mode === currentMode()) reveal($("modes"), button);
}

function labelUnderPointer() {
  if (!shown || !pointer) return null;
  const { width, height, labels } = shown.visible;
  const index = (share, extent) => clamp(Math.floor(share * extent), 0, extent - 1);
  return labels[index(pointer.y, height) * width + index(pointer.x, width)];
}

function describeLabel(label) {
  const { scene, mode, visible } = shown;
  const area = visible.labels.filter((own) => own === label).length;
  const size = `${area} px, ${((100 * area) / visible.labels.length).toFixed(1)}%`;
  if (label === 0) return `${isMix(mode) ? "The partner" : "Background"}: ${size}`;
  const fate = scene.mix?.labels.includes(label) ? (isMix(mode) ? ", pasted" : ", chosen") : "";
  return `Superpixel ${label}: ${size}${fate}`;
}

function drawPointer() {
  const label = labelUnderPointer();
  if (label === highlighted) return;
  highlighted = label;
  const context = fitted($("highlight"), $("view").width / $("view").height);
  $("readout").classList.toggle("pointing", label !== null);
  $("readout").textContent = label === null ? "Point at a superpixel for its number and area." : describeLabel(label);
  if (label !== null) paintHighlight(context, shown.visible, shown.scene.areas, label);
}

listeners.push(drawStage);
