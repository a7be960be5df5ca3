// The phone client. It polls for server-rendered views, and posts join requests and moves.
const POLL_MS = 1000, REQUEST_TIMEOUT_MS = 8000, DOUBLE_TAP_MS = 500;
const main = document.querySelector("main"), errorElement = document.querySelector("#error");
const OFFLINE_MESSAGE = "No connection. Trying again…";
let code = document.body.dataset.code, version = null, deadline = null, lastRequestId = 0, renderedRequestId = 0;
let pendingMove = null, sentAt = -Infinity;

function renderView(view) {
  deadline = view.seconds_left === null ? null : performance.now() + 1000 * view.seconds_left;
  if (view.html !== null && view.version !== version) {
    version = view.version;
    main.innerHTML = view.html;
    errorElement.textContent = "";
    main.querySelectorAll(".price").forEach(updatePriceLabel);
  }
  if (view.error) errorElement.textContent = view.error;
  updateTimer();
}

function updatePriceLabel(priceControl) {
  const slider = priceControl.querySelector("input"), output = priceControl.querySelector("output");
  if (!output) return;
  const index = slider.value - slider.min, [hint, price] = ["small", "b"].map(tag => document.createElement(tag));
  hint.textContent = JSON.parse(priceControl.dataset.hints)[index];
  price.textContent = JSON.parse(priceControl.dataset.prices)[index];
  slider.setAttribute("aria-valuetext", price.textContent);
  output.replaceChildren(hint, price);
}

function updateTimer() {
  const timer = document.querySelector("#timer");
  if (timer) timer.textContent = deadline === null ? "" : `${Math.max(Math.ceil((deadline - performance.now()) / 1000), 0)} s`;
}

// Returns the response, or null on a network error or timeout. An out-of-order response is not rendered.
async function fetchView(path, body) {
  const requestId = ++lastRequestId, request = {signal: AbortSignal.timeout?.(REQUEST_TIMEOUT_MS)};
  if (body) Object.assign(request, {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)});
  try {
    const view = await (await fetch(path, request)).json();
    if (errorElement.textContent === OFFLINE_MESSAGE) errorElement.textContent = "";
    if (requestId > renderedRequestId) {
      renderedRequestId = requestId;
      renderView(view);
    }
    return view;
  } catch {
    errorElement.textContent = OFFLINE_MESSAGE;
    return null;
  }
}

// A move includes its turn index, so a retry is idempotent.
async function sendPendingMove() {
  const move = pendingMove;
  if (!await fetchView(`/join/${code}/move`, move) || pendingMove !== move) return;
  pendingMove = null;
  main.querySelector("button.main")?.removeAttribute("disabled");
}

async function pollServer() {
  if (pendingMove) await sendPendingMove();
  else if (version !== "join-form") await fetchView(`/join/view?${new URLSearchParams({code, version})}`);
  setTimeout(pollServer, POLL_MS);
}

main.addEventListener("submit", async event => {
  event.preventDefault();
  const form = event.target;
  if (form.id === "join-form") {
    const enteredCode = form.elements.code.value.toUpperCase().replace(/[^A-Z]/g, ""), button = form.querySelector("button");
    button.disabled = true;
    const view = await fetchView("/join/player", {code: enteredCode, name: form.elements.name.value});
    button.disabled = false;
    if (view && !view.error) history.replaceState(null, "", `/join/${code = enteredCode}`);
  } else if (!pendingMove && event.timeStamp - sentAt > DOUBLE_TAP_MS) {
    // The next turn's button can be rendered before the second tap of a double tap.
    sentAt = event.timeStamp;
    form.querySelector("button.main").disabled = true;
    pendingMove = {turn: Number(form.dataset.turn), action: [...form.querySelectorAll("input")].map(slider => Number(slider.value))};
    await sendPendingMove();
  }
});
main.addEventListener("input", event => event.target.closest(".price") && updatePriceLabel(event.target.closest(".price")));
main.addEventListener("click", event => {
  const step = event.target.dataset.step, priceControl = event.target.closest(".price");
  if (!step) return;
  priceControl.querySelector("input").stepUp(Number(step));
  updatePriceLabel(priceControl);
});
setInterval(updateTimer, 250);
pollServer();
