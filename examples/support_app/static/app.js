// The conversation is drawn from its event stream alone, so the tab that asked is like any other.
// Text goes in through textContent, never as HTML.

const $ = (id) => document.getElementById(id);
const copyOf = (id) => $(id).content.firstElementChild.cloneNode(true);
const PROBLEMS = {
  404: "That conversation does not exist.",
  409: "Somebody else has decided that already.",
  429: "Another reply is still being written. Try again in a moment.",
  502: "The assistant could not answer. Try again.",
};
const ENDINGS = { interrupted: "Stopped", failed: "Cut off by an error" };

let chat; // The open conversation. See openChat.
let olderCursor = null;

async function api(method, path, body, headers = {}) {
  const response = await fetch(path, {
    method,
    headers: { "Content-Type": "application/json", ...headers },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw Object.assign(new Error(response.statusText), { status: response.status });
  return response.status === 204 ? null : response.json();
}

function complain(error) {
  $("notice").textContent = PROBLEMS[error.status] ?? "Something went wrong. Try again.";
}

// The list of conversations

async function listChats(before) {
  const page = await api("GET", before ? `/chats?before=${before}` : "/chats");
  const links = page.chats.map(({ id, title }) =>
    Object.assign(document.createElement("a"), { href: `#${id}`, textContent: title || "New conversation" }),
  );
  if (before) $("chats").append(...links);
  else $("chats").replaceChildren(...links);
  olderCursor = page.older;
  $("older").hidden = !olderCursor;
  draw();
}

// Following a conversation

function openChat() {
  chat?.events?.close();
  const id = location.hash.slice(1);
  const path = `/chats/${encodeURIComponent(id)}`;
  // `end` is the seq after the last entry seen, and `editing` the seq of the prompt being edited.
  const opened = (chat = { id, path, end: 0, busy: false, editing: null });
  for (const part of ["messages", "live", "pending"]) $(part).replaceChildren();
  draw();
  if (!id) return;
  chat.events = new EventSource(`${path}/events`);
  chat.events.onmessage = ({ data }) => apply(JSON.parse(data));
  chat.events.onerror = async () => {
    // The browser resumes a broken stream by itself, but gives up after an error status.
    if (opened.events.readyState !== EventSource.CLOSED) return;
    const error = await api("GET", path).catch((error) => error);
    if (chat !== opened) return;
    if (error.status !== 404) return setTimeout(() => chat === opened && openChat(), 2000);
    complain(error);
    goTo("");
  };
}

function goTo(id) {
  history.replaceState(null, "", `#${id}`);
  openChat();
}

function apply(event) {
  switch (event.kind) {
    case "text":
      $("live").append(event.text);
      break;
    case "discarded":
      $("live").replaceChildren();
      break;
    case "entry":
      chat.end = event.seq + 1;
      if (event.message?.role === "assistant") $("live").replaceChildren();
      if (event.message) $("messages").append(messageElement(event.seq, event.message));
      break;
    case "retracted":
      for (const element of [...$("messages").children]) {
        if (event.start <= element.seq && element.seq < event.end) element.remove();
      }
      break;
    case "pending":
      $("pending").replaceChildren(...event.calls.map(approvalElement));
      break;
    case "redacted":
    case "reset":
      return openChat();
    case "deleted":
      listChats().catch(complain);
      return goTo("");
  }
  if (event.kind !== "text" || !chat.timer) checkBusy(chat, 50);
  draw();
}

// No event says that a turn has ended, so ask after each change, and keep asking while one is open.
function checkBusy(opened, delay) {
  clearTimeout(opened.timer);
  const timer = (opened.timer = setTimeout(async () => {
    const state = await api("GET", opened.path).catch(() => opened);
    if (chat !== opened || opened.timer !== timer) return;
    const hasChanged = state.busy !== opened.busy;
    Object.assign(opened, { busy: state.busy, timer: null });
    if (opened.busy) checkBusy(opened, 500);
    if (hasChanged) listChats().catch(complain); // A turn moves it to the top, and may give it a title.
    draw();
  }, delay));
}

// Drawing

const describe = ({ name, input }) =>
  `${name}(${Object.entries(input).map(([key, value]) => `${key}: ${JSON.stringify(value)}`).join(", ")})`;
const prompts = () => [...$("messages").querySelectorAll(".user")];

function messageElement(seq, { role, text, calls, ending }) {
  const element = Object.assign(copyOf("message"), { className: role, seq, text });
  element.querySelector(".text").textContent = text;
  element.querySelector(".note").textContent = ENDINGS[ending] ?? calls.map(describe).join("\n");
  element.querySelector(".edit").onclick = () => edit(seq, text);
  return element;
}

function approvalElement(call) {
  const element = copyOf("approval");
  const decide = (approve) =>
    api("POST", `${chat.path}/decisions`, { call_id: call.id, approve }).catch(complain);
  element.querySelector(".call").textContent = describe(call);
  element.querySelector(".approve").onclick = () => decide(true);
  element.querySelector(".deny").onclick = () => decide(false);
  return element;
}

function draw() {
  for (const link of $("chats").children) link.ariaCurrent = link.hash === `#${chat.id}` ? "page" : null;
  $("title").textContent = prompts()[0]?.text ?? "New conversation";
  $("welcome").hidden = $("messages").hasChildNodes();
  $("delete").hidden = !chat.id;
  $("editing").hidden = chat.editing === null;
  $("live").hidden = !chat.busy && !$("live").hasChildNodes();
  $("stop").hidden = !chat.busy;
  $("send").hidden = chat.busy;
  $("regenerate").hidden = chat.busy || !prompts().length || $("pending").hasChildNodes();
  document.body.classList.toggle("busy", chat.busy);
}

function showMenu(isShown) {
  $("menu").ariaExpanded = isShown;
}

// What the customer does

async function ask(text, from = null) {
  const body = { text, replaces: from === null ? null : [from, chat.end] };
  // A prompt that was kept though its reply failed is sent with the same key, so it is not stored twice.
  const isRetry = from === null && chat.failed?.text === text && prompts().at(-1)?.text === text;
  const key = isRetry ? chat.failed.key : crypto.randomUUID();
  let asked = chat;
  chat.failed = null;
  $("notice").textContent = "";
  try {
    if (!chat.id) goTo((await api("POST", "/chats")).id);
    asked = chat;
    await api("POST", `${asked.path}/messages`, body, { "Idempotency-Key": key });
    await listChats();
  } catch (error) {
    if (chat !== asked) return;
    // With no status, only the connection is known to have failed, and the reply may still be coming.
    if (error.status || prompts().at(-1)?.text !== text) {
      chat.failed = { text, key };
      complain(error);
      $("prompt").value ||= text;
    }
  }
}

function edit(seq, text) {
  chat.editing = seq;
  $("prompt").value = text;
  $("prompt").focus();
  draw();
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = $("prompt").value.trim();
  if (!text || chat.busy) return;
  ask(text, chat.editing);
  edit(null, "");
};
$("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("regenerate").onclick = () => {
  const { text, seq } = prompts().at(-1);
  $("regenerate").hidden = true;
  ask(text, seq);
};
$("cancel").onclick = () => edit(null, "");
$("stop").onclick = () => api("POST", `${chat.path}/stop`).catch(complain);
$("delete").onclick = () => confirm("Delete this conversation?") && api("DELETE", chat.path).catch(complain);
$("older").onclick = () => listChats(olderCursor).catch(complain);
$("menu").onclick = () => showMenu($("menu").ariaExpanded !== "true");
$("sidebar").onclick = ({ target }) => target.closest("a") && showMenu(false);
for (const button of $("welcome").querySelectorAll("button")) button.onclick = () => ask(button.textContent);
window.onhashchange = () => {
  $("notice").textContent = "";
  openChat();
};

$("replica").textContent = location.host;
openChat();
listChats().catch(complain);
