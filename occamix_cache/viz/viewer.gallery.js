// The thumbnails.

const thumbnails = new Map(
  images.map((image) => {
    const { row, key, label } = image;
    const src = data.photos[row];
    const face = src ? element("img", { src, alt: "", loading: "lazy" }) : String(row);
    const title = `Row ${row}: ${key}\n${label}`;
    return [image, element("button", { title, ariaLabel: key, onclick: () => update({ row }) }, face)];
  }),
);

function showGallery() {
  const [list, current] = [listed(), currentImage()];
  const buttons = list.map((image) => thumbnails.get(image));
  const hadFocus = $("gallery").contains(document.activeElement);
  const before = $("gallery").children;
  if (buttons.length !== before.length || buttons.some((button, at) => button !== before[at])) {
    $("gallery").replaceChildren(...buttons);
  }
  list.forEach((image, at) => {
    buttons[at].ariaCurrent = image === current;
    buttons[at].tabIndex = image === (current ?? list[0]) ? 0 : -1; // one tab stop; the arrows move within it
    if (state.fewest) buttons[at].dataset.count = image.counts[currentLevel()];
    else delete buttons[at].dataset.count;
  });
  if (current) reveal($("gallery"), thumbnails.get(current));
  if (current && hadFocus) thumbnails.get(current).focus({ preventScroll: true });

  if ($("search").value !== state.search) $("search").value = state.search;
  $("fewest").ariaPressed = state.fewest;
  const all = plural(images.length, "image");
  $("matches").textContent = list.length < images.length ? `${list.length} of ${all}` : all;
}

$("gallery").classList.toggle("sharp", images.every((image) => isSmall(image.maps[0])));
listeners.push(showGallery);
