// The two things that only the browser can know: when a click is half of a double one, and what is in view.
if (!window.pricingIsSetUp) {
  window.pricingIsSetUp = true;

  // The page may redraw between the two clicks, so the second is dropped wherever it lands.
  const DOUBLE_CLICK_MS = 500, DOUBLE_CLICK_PIXELS = 12;
  let first = {timeStamp: -Infinity};
  addEventListener("click", click => {
    const soon = DOUBLE_CLICK_MS > click.timeStamp - first.timeStamp;
    if (soon && DOUBLE_CLICK_PIXELS > Math.hypot(click.x - first.x, click.y - first.y)) {
      click.stopPropagation();
      click.preventDefault();
    } else if (click.detail && click.target.closest(".stButton")) {
      first = click;
    }
  }, true);

  // A message under a control at the screen's edge would otherwise appear out of sight.
  addEventListener("animationstart", event => {
    if (event.animationName === "message") setTimeout(() => event.target.scrollIntoView({block: "nearest"}), 100);
  });
}
