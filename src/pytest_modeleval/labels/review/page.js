// The review page. It shows one card at a time, and sends each answer to the server at once.
// server.py lists the requests, and cards.py says what a card's view holds.
//
// Most of the code keeps three promises:
//
// - No label is given to a reply that the rater has not seen. Keys are dropped while a card loads and just
//   after it appears, and a reply must have been scrolled into sight.
// - No label is overwritten unseen. Each answer says which one it replaces, and the server refuses it if
//   another tab has stored a different one.
// - No marks are lost on the way. They outlive a reload, and are saved on moving to another card.
//
// Text from runs enters the page only as text nodes, so a reply can never be taken for markup.

// How long the server may take before the rater is told that it does not answer.
const PATIENCE_MS = 2000;
// Longer than the gap in a double click, and shorter than anyone needs to read a reply.
const SETTLE_MS = 500;
// The room that is left between the header or footer and something that is scrolled into sight.
const SCROLL_MARGIN_PX = 8;
// A reply counts as seen once this much of its text has been in sight.
const FIRST_LINE_PX = 16;

// ---- State ----

// For each card, the rater's answer or null, as this tab last heard from the server.
let answers;
// The number of the card on show. One past the last card is the end page.
let current;
// The numbers of the cards that led to the current one, which is the last of them.
let trail;
// How far down the current card has been scrolled, at the most.
let furthestScroll;
// The controls on offer, by key.
let controls = new Map();
// Whether an action is under way.
let busy = false;
// Set while the controls that decide something are held back.
let settleTimer = null;

// ---- Elements ----

function byId(id) {
  return document.getElementById(id);
}

function element(tag, className, ...children) {
  const created = document.createElement(tag);
  created.className = className;
  created.append(...children);
  return created;
}

function section(title, content) {
  const text = element("div", "text", content);
  text.dir = "auto";
  return element("section", "", element("h2", "", title), text);
}

function showError(message) {
  byId("error").textContent = message;
}

// Scrolls `target` into sight, clear of the header and the footer.
function reveal(target, block) {
  const above = document.querySelector("header").offsetHeight + SCROLL_MARGIN_PX;
  const below = document.querySelector("footer").offsetHeight + SCROLL_MARGIN_PX;
  document.documentElement.style.scrollPadding = `${above}px 0 ${below}px`;
  target.scrollIntoView({ block });
  noteScroll();
}

function noteScroll() {
  furthestScroll = Math.max(furthestScroll, scrollY);
}

// ---- The server ----

// A GET, or with a `body` a POST. It throws an error whose message is meant for the rater.
async function request(path, body) {
  const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  // The request stays open, since a suspended server takes it up when it resumes.
  const slowTimer = setTimeout(() => {
    showError(
      "modeleval review does not answer, and keys do nothing until it does. "
      + "If it is suspended, resume it with fg.",
    );
  }, PATIENCE_MS);

  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("modeleval review is not running. Run the same command again, and go on here.");
  } finally {
    clearTimeout(slowTimer);
  }
  const result = await response.json();
  if (!response.ok) throw new Error(result.error);
  return result;
}

// ---- Controls ----
//
// A control is one thing that the rater can do, by its key or by its button:
//
//   key       `event.key`, in lower case
//   keyText   how the button shows the key, if not as it is
//   name      the button's text
//   action    what it does; this may be async, and any error is shown
//   decides   it gives an answer or ends the review, so it is held back for a moment on each new card
//   repeats   holding its key down repeats it
//   pressed   for an answer, whether it is the stored one

function offer(newControls) {
  controls = new Map(newControls.map((control) => [control.key, control]));
  byId("keys").replaceChildren(...newControls.map(buttonFor));
  settle();
}

function buttonFor(control) {
  const key = element("kbd", "", control.keyText ?? control.key);
  const button = element("button", control.decides ? "decides" : "", key, control.name);
  if (control.pressed !== undefined) button.setAttribute("aria-pressed", control.pressed);
  button.onclick = (event) => {
    // After a click with the mouse, space and Enter belong to the page again.
    const byMouse = event.detail > 0;
    if (byMouse) button.blur();
    use(control);
  };
  return button;
}

// Holds back the controls that decide something, so that a second press or click cannot land on the next card.
function settle() {
  clearTimeout(settleTimer);
  settleTimer = setTimeout(() => {
    settleTimer = null;
    dimDecidingButtons(false);
  }, SETTLE_MS);
  dimDecidingButtons(true);
}

function dimDecidingButtons(dimmed) {
  for (const button of document.querySelectorAll(".decides")) button.ariaDisabled = dimmed;
}

function use(control) {
  if (busy) return;
  if (control.decides && settleTimer !== null) {
    // A press that comes too soon starts the wait again.
    settle();
  } else {
    perform(control.action);
  }
}

// Runs an action, unless one is under way. So no key labels a card that is still loading.
async function perform(action) {
  if (busy) return;
  busy = true;
  try {
    // An action that is not async must end at once, or the next key could find the page busy.
    const promise = action();
    if (promise) await promise;
    showError("");
  } catch (error) {
    showError(error.message);
  } finally {
    busy = false;
  }
}

// ---- Answering ----

// Stores the answer to the current card, and moves on.
async function answerAndGoOn(answer) {
  const unseen = firstUnseenReply();
  if (unseen) {
    reveal(unseen, "start");
    settle();
    throw new Error("Nothing was saved: this reply was out of sight. Read it, then answer.");
  }
  await store(answer);
  await goTo(() => [...trail, nextUnlabelled()]);
}

function firstUnseenReply() {
  const seenDownTo = furthestScroll + document.querySelector("footer").getBoundingClientRect().top;
  const replies = [...byId("replies").children];
  return replies.find((reply) => reply.querySelector(".text").offsetTop + FIRST_LINE_PX > seenDownTo);
}

async function store(answer) {
  let result;
  try {
    result = await request(`cards/${current}`, { answer, replaces: answers[current] });
  } catch (error) {
    throw new Error(`Nothing was saved. ${error.message}`);
  }
  if (!result.saved) {
    await show(() => trail);
    throw new Error(
      "Nothing was saved: you have labelled this in another tab. That label now shows here too. "
      + "Answer again to replace it, or skip.",
    );
  }
  answers[current] = answer;
  sessionStorage.removeItem(draftKey());
}

function answerControls(keys) {
  return keys.map(([key, name]) => ({
    key,
    name,
    action: () => answerAndGoOn(key),
    pressed: answers[current] === key,
    decides: true,
  }));
}

async function finish() {
  await request("finish", {});
  byId("ask").textContent = "Finished. The result is in the terminal.";
  offer([]);
}

// ---- Marking words ----
//
// The marks are the words that have the class "marked". As an answer, they are a list of those words' positions.

function wordElements() {
  return [...document.querySelectorAll(".word")];
}

function markedPositions() {
  const positions = [];
  for (const [position, word] of wordElements().entries()) {
    if (word.classList.contains("marked")) positions.push(position);
  }
  return positions;
}

// Whether two lists of positions are the same. Either may be null, for no answer, which differs from [].
function sameMarks(one, other) {
  return String(one) === String(other);
}

// Marks that are not saved yet are kept as a draft, with the stored answer that they started from.
function draftKey() {
  return `${location.pathname}${current}`;
}

function keepDraft() {
  sessionStorage.setItem(draftKey(), JSON.stringify({ marks: markedPositions(), from: answers[current] }));
}

// The marks with which to show the current card.
function initialMarks() {
  const stored = answers[current];
  const draft = JSON.parse(sessionStorage.getItem(draftKey()));
  if (!draft) return stored ?? [];
  if (sameMarks(draft.from, stored)) return draft.marks;
  // Another tab has stored marks since the draft began, so the rater gets both.
  return [...draft.marks, ...(stored ?? [])];
}

async function storeChangedMarks() {
  if (wordElements().length === 0) return;
  const marks = markedPositions();
  if (!sameMarks(marks, answers[current] ?? [])) await store(marks);
}

// Turns highlighted words into marks, and says whether there were any.
function markSelection() {
  const selection = getSelection();
  if (busy || selection.isCollapsed) return false;
  const range = selection.getRangeAt(0);
  const highlighted = wordElements().filter((word) => coversPartOf(range, word));
  if (highlighted.length === 0) return false;
  for (const word of highlighted) word.classList.add("marked");
  selection.removeAllRanges();
  keepDraft();
  return true;
}

// A range also intersects a word that it only touches at one end.
function coversPartOf(range, word) {
  const text = word.firstChild;
  const startsAtItsEnd = range.startContainer === text && range.startOffset === text.length;
  const endsAtItsStart = word.contains(range.endContainer) && range.endOffset === 0;
  return range.intersectsNode(word) && !startsAtItsEnd && !endsAtItsStart;
}

// The word that the space bar marks.
class Cursor {
  constructor(words) {
    this.words = words;
    this.position = 0;
    this.word.classList.add("cursor");
  }

  get word() {
    return this.words[this.position];
  }

  moveTo(position) {
    this.word.classList.remove("cursor");
    this.position = Math.min(Math.max(position, 0), this.words.length - 1);
    this.word.classList.add("cursor");
    reveal(this.word, "nearest");
  }

  // For this and the next, `step` is 1 for forwards and -1 for backwards.
  moveByWord(step) {
    this.moveTo(this.position + step);
  }

  moveByLine(step) {
    let position = this.position;
    while (this.words[position + step] && this.words[position].offsetTop === this.word.offsetTop) {
      position += step;
    }
    this.moveTo(position);
  }

  toggleMark() {
    this.word.classList.toggle("marked");
    keepDraft();
  }
}

// Shows a reply whose words can be marked, and returns its cursor.
function showWords(gapsAndWords) {
  const text = document.createDocumentFragment();
  const words = [];
  for (const [gap, wordText] of gapsAndWords) {
    const word = element("span", "word", wordText);
    words.push(word);
    text.append(gap, word);
  }
  for (const position of initialMarks()) words[position].classList.add("marked");

  const cursor = new Cursor(words);
  for (const [position, word] of words.entries()) {
    word.onmouseup = (event) => {
      const isMainButton = event.button === 0;
      // The end of a drag marks what was highlighted. A plain click toggles one word.
      if (!isMainButton || markSelection()) return;
      perform(() => {
        cursor.moveTo(position);
        cursor.toggleMark();
      });
    };
  }
  byId("replies").replaceChildren(section("Reply", text));
  return cursor;
}

function markingControls(cursor) {
  function markAndMoveOn() {
    cursor.toggleMark();
    cursor.moveByWord(1);
  }
  return [
    { key: "arrowleft", keyText: "←", name: "Word", action: () => cursor.moveByWord(-1), repeats: true },
    { key: "arrowright", keyText: "→", name: "Word", action: () => cursor.moveByWord(1), repeats: true },
    { key: "arrowup", keyText: "↑", name: "Line", action: () => cursor.moveByLine(-1), repeats: true },
    { key: "arrowdown", keyText: "↓", name: "Line", action: () => cursor.moveByLine(1), repeats: true },
    { key: " ", keyText: "space", name: "Mark", action: markAndMoveOn },
    { key: "enter", name: "Save", action: () => answerAndGoOn(markedPositions()), decides: true },
  ];
}

// ---- Moving between cards ----
//
// A move is given as a function, `nextTrail`, that returns the new trail. It is called only once `answers` is up
// to date, so that it can pass over the cards that other tabs have labelled.

function endPage() {
  return answers.length;
}

// The first card with no label from `start` on, or else the end page.
function firstUnlabelled(start) {
  const number = answers.indexOf(null, start);
  return number === -1 ? endPage() : number;
}

// The next card with no label, going round to any that were skipped.
function nextUnlabelled() {
  const later = firstUnlabelled(current + 1);
  return later === endPage() ? firstUnlabelled(0) : later;
}

// Back goes the way that the rater came. At the start of that, it goes to the card before.
function trailBack() {
  return trail.length > 1 ? trail.slice(0, -1) : [Math.max(current - 1, 0)];
}

function moveControl(key, name, nextTrail) {
  async function action() {
    await storeChangedMarks();
    await goTo(nextTrail);
  }
  return { key, name, action };
}

function cardMoves() {
  return [
    moveControl("b", "Back", trailBack),
    moveControl("f", "Forward", () => [...trail, current + 1]),
    moveControl("s", "Skip", () => [...trail, firstUnlabelled(current + 1)]),
    moveControl("q", "Finish…", () => [...trail, endPage()]),
  ];
}

function endPageControls() {
  const offered = [moveControl("b", "Back", trailBack)];
  if (answers.includes(null)) {
    offered.push(moveControl("s", "Label the rest", () => [...trail, firstUnlabelled(0)]));
  }
  offered.push({ key: "enter", name: "Finish", action: finish, decides: true });
  return offered;
}

// The trail is kept in the tab's history, for a reload and for the browser's own Back.
async function goTo(nextTrail) {
  await show(nextTrail);
  history.pushState(trail, "");
}

// Loads and shows the last card of the new trail.
async function show(nextTrail) {
  const answersBefore = answers;
  let progress;
  let view = null;
  try {
    progress = await request("progress");
    answers = progress.answers;
    const newTrail = nextTrail();
    const number = newTrail.at(-1);
    if (number < endPage()) view = await request(`cards/${number}`);
    trail = newTrail;
    current = number;
  } catch (error) {
    // The old card stays, and an answer to it may replace only the label that it shows.
    answers = answersBefore;
    throw error;
  }

  showProgress(progress.rater);
  if (view) {
    showCard(view);
  } else {
    showEndPage();
  }
  scrollTo(0, 0);
  furthestScroll = 0;
}

// ---- Drawing the page ----

function labelledCount() {
  return answers.filter((answer) => answer !== null).length;
}

function showProgress(rater) {
  let status = `${labelledCount()} labelled`;
  if (current < endPage()) {
    status = `${current + 1} of ${answers.length} · ${status}`;
    if (answers[current] !== null) status += ", this one too";
  }
  byId("status").textContent = `${rater} · ${status}`;
  byId("progress").max = answers.length;
  byId("progress").value = labelledCount();
}

function showSections(id, titlesAndTexts) {
  byId(id).replaceChildren(...titlesAndTexts.map(([title, text]) => section(title, text)));
}

function showCard(view) {
  byId("ask").textContent = view.ask;
  showSections("context", view.context);
  if (view.words) {
    const cursor = showWords(view.words);
    offer([...markingControls(cursor), ...cardMoves()]);
  } else {
    showSections("replies", view.replies);
    offer([...answerControls(view.keys), ...cardMoves()]);
  }
}

function showEndPage() {
  const left = answers.length - labelledCount();
  byId("ask").textContent = left === 0 ? "Every reply is labelled." : `${left} still to label.`;
  showSections("context", []);
  showSections("replies", []);
  offer(endPageControls());
}

// ---- Events, and the start ----

addEventListener("keydown", (event) => {
  const control = controls.get(event.key.toLowerCase());
  const pressesFocusedButton = event.target.tagName === "BUTTON" && [" ", "Enter"].includes(event.key);
  const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
  if (!control || pressesFocusedButton || isShortcut) return;
  event.preventDefault();
  // Words that are still highlighted belong to the answer.
  if (control.decides) markSelection();
  // A key that is held down would label one reply after another.
  if (!event.repeat || control.repeats) use(control);
});

addEventListener("scroll", noteScroll);
addEventListener("mouseup", markSelection);
// Highlighting by touch ends with no event, and the tap on a button clears it.
byId("keys").addEventListener("pointerdown", markSelection);

// The browser's own Back and Forward.
addEventListener("popstate", (event) => {
  perform(async () => {
    await storeChangedMarks();
    await show(() => event.state ?? trail);
  });
});

// Each card opens at its top, wherever the browser last had it.
history.scrollRestoration = "manual";
perform(async () => {
  await show(() => history.state ?? [firstUnlabelled(0)]);
  history.replaceState(trail, "");
});
