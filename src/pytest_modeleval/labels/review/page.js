// The review page. It shows one card at a time, and sends each answer to the server at once.
// server.py lists the requests, and cards.py says what a card's view holds.
//
// Most of the code keeps four promises:
//
// - No label is given to a reply that the rater has not seen. Answers are refused while a card loads and just
//   after it appears, and a reply must have been scrolled into sight.
// - No label is overwritten unseen. Only an answer stores one, and moving between cards never does. Each answer
//   says which label it replaces, and the server refuses it if another tab has stored a different one.
// - No marks are lost on the way. Until they are saved they are kept as a draft, and are drawn apart from the
//   saved ones. A draft outlives a move and a reload, and the rater can neither finish nor close the tab unwarned.
// - No press is dropped in silence. One that is refused is told why.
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

const TOO_SOON = "That press was not counted: it came in the first half second. Read, then press again.";
const STILL_LOADING = "That press was not counted: the page was still busy with the one before.";
const NO_ANSWER = "modeleval review does not answer, and keys do nothing until it does. "
  + "If it is suspended, resume it with fg.";
const NOT_RUNNING = "modeleval review is not running. Run the same command again, and go on here. "
  + "If it prints another address and this tab still fails, open that address.";

// ---- State ----

// Who is labelling, and the folder in which their labels are saved.
let rater;
let folder;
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
// Whether an answer is on its way to the server.
let saving = false;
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

// A `hint` says what the section is, in a sentence.
function section(title, content, hint = "") {
  const text = element("div", "text", content);
  text.dir = "auto";
  return element("section", "", element("h2", "", title), element("p", "hint", hint), text);
}

function showError(message) {
  byId("error").textContent = message;
}

function shownError() {
  return byId("error").textContent;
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
  const options = { headers: { Accept: "application/json" } };
  if (body !== undefined) Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  // The request stays open, since a suspended server takes it up when it resumes.
  const slowTimer = setTimeout(() => showError(NO_ANSWER), PATIENCE_MS);

  let response;
  let result;
  try {
    response = await fetch(path, options);
    result = await response.json();
  } catch {
    throw new Error(NOT_RUNNING);
  } finally {
    clearTimeout(slowTimer);
    if (shownError() === NO_ANSWER) showError("");
  }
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
//   answers   its key is an answer, and its button shows whether that is the stored one

function offer(newControls) {
  const focused = byId("keys").contains(document.activeElement) ? document.activeElement.dataset.key : null;
  controls = new Map(newControls.map((control) => [control.key, control]));
  const buttons = newControls.map(buttonFor);
  byId("keys").replaceChildren(...buttons);
  // A rater who has tabbed to a button stays on it. If it is gone, they get the first answer, or Finish.
  if (focused !== null) {
    const same = buttons.find((button) => button.dataset.key === focused);
    (same ?? byId("keys").querySelector(".decides") ?? buttons[0])?.focus({ preventScroll: true });
  }
  settle();
}

function buttonFor(control) {
  const key = element("kbd", "", control.keyText ?? control.key);
  const button = element("button", control.decides ? "decides" : "", key);
  // A mark's key is its name.
  if (control.name !== control.key) button.append(element("span", "", control.name));
  button.dataset.key = control.key;
  button.onclick = (event) => {
    // After a click with the mouse, space and Enter belong to the page again.
    const byMouse = event.detail > 0;
    if (byMouse) button.blur();
    // The second half of a double click would land on the next card, on whichever button is there.
    const isSecondClick = event.detail > 1 && (busy || settleTimer !== null);
    if (isSecondClick && !control.repeats && !control.decides) {
      refuse("A double click counts as one click.");
    } else {
      use(control);
    }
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
  if (busy) {
    refuse(STILL_LOADING);
  } else if (control.decides && settleTimer !== null) {
    refuse(TOO_SOON);
  } else {
    perform(control.action);
  }
}

// Says why a press did nothing, unless that is said already.
function refuse(reason) {
  if (shownError() !== NO_ANSWER) byId("notice").textContent = reason;
}

// Runs an action, unless one is under way. So no key labels a card that is still loading.
async function perform(action) {
  if (busy) return;
  setBusy(true);
  showError("");
  byId("notice").textContent = "";
  try {
    // An action that is not async must end at once, or the next key could find the page busy.
    const promise = action();
    if (promise) await promise;
  } catch (error) {
    byId("notice").textContent = "";
    showError(error.message);
  } finally {
    setBusy(false);
  }
}

function setBusy(isBusy) {
  busy = isBusy;
  document.querySelector("main").ariaBusy = isBusy;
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
  try {
    await goTo(() => [...trail, nextToDo()]);
  } catch (error) {
    // The card stays on show, so it must show what is now stored.
    showSaved();
    throw new Error(`Your answer is saved. ${error.message}`);
  }
}

function firstUnseenReply() {
  const seenDownTo = furthestScroll + document.querySelector("footer").getBoundingClientRect().top;
  const replies = [...byId("replies").children];
  return replies.find((reply) => reply.querySelector(".text").offsetTop + FIRST_LINE_PX > seenDownTo);
}

async function store(answer) {
  let result;
  saving = true;
  try {
    result = await request(`cards/${current}`, { answer, replaces: answers[current] });
  } catch (error) {
    // A server that is killed may have stored the answer, and not said so.
    const outcome = error.message === NOT_RUNNING ? "Your answer may not be saved." : "Nothing was saved.";
    throw new Error(`${outcome} ${error.message}`);
  } finally {
    saving = false;
  }
  if (!result.saved) await showConflict();
  answers[current] = answer;
  setDraft(current, {});
}

// Shows the label that kept an answer from being stored, and throws an error that says so.
async function showConflict() {
  const refused = "Nothing was saved: your label here has changed, most likely in another tab.";
  try {
    await show(() => trail);
  } catch (error) {
    throw new Error(`${refused} ${error.message}`);
  }
  const wayOn = hasDraft(current)
    ? "The saved label now shows, with your changes on top. Save them, or undo them."
    : "The saved label now shows. Answer again to replace it, or skip to keep it.";
  throw new Error(`${refused} ${wayOn}`);
}

function answerControls(keys) {
  return keys.map(([key, name]) => ({
    key,
    name,
    action: () => answerAndGoOn(key),
    answers: true,
    decides: true,
  }));
}

async function finish() {
  await request("finish", {});
  byId("ask").textContent = "Finished. The result is in the terminal.";
  showSections("context", [...summarySections(), ["Next", "You can close this tab. The same command resumes."]]);
  offer([]);
}

// ---- Marking words ----
//
// The marks are the words that have the class "marked". As an answer, they are a list of those words' positions.
//
// A draft holds only what the rater has changed in this tab: by a word's position, true if they marked it and
// false if they took its mark off. It is laid over whatever is saved, so it can never bring back a mark that
// another tab has removed.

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

function draftKey(number) {
  return `${location.pathname}changes/${number}`;
}

// The changes to a card that still differ from its saved marks.
function draftOf(number) {
  const kept = sessionStorage.getItem(draftKey(number));
  if (kept === null) return {};
  const saved = new Set(answers[number]);
  const changes = Object.entries(JSON.parse(kept));
  return Object.fromEntries(changes.filter(([position, isMarked]) => isMarked !== saved.has(Number(position))));
}

function setDraft(number, draft) {
  if (Object.keys(draft).length === 0) {
    sessionStorage.removeItem(draftKey(number));
  } else {
    sessionStorage.setItem(draftKey(number), JSON.stringify(draft));
  }
}

function hasDraft(number) {
  return Object.keys(draftOf(number)).length > 0;
}

function cardsWithDrafts() {
  return [...answers.keys()].filter(hasDraft);
}

// Forgets the changes that another tab has saved too. Otherwise they would return if it took them back.
function pruneDrafts() {
  for (const number of answers.keys()) {
    if (sessionStorage.getItem(draftKey(number)) !== null) setDraft(number, draftOf(number));
  }
}

function changeMarks(positions, isMarked) {
  const draft = draftOf(current);
  for (const position of positions) draft[position] = isMarked;
  setDraft(current, draft);
  pruneDrafts();
  showSaved();
}

function undoChanges() {
  setDraft(current, {});
  showSaved();
}

function drawMarks() {
  const saved = new Set(answers[current]);
  const draft = draftOf(current);
  for (const [position, word] of wordElements().entries()) {
    word.classList.toggle("marked", draft[position] ?? saved.has(position));
    word.classList.toggle("added", draft[position] === true);
    word.classList.toggle("removed", draft[position] === false);
  }
}

// Turns highlighted words into marks, and says whether there were any.
function markSelection() {
  const selection = getSelection();
  if (busy || selection.isCollapsed) return false;
  const range = selection.getRangeAt(0);
  const words = wordElements();
  const highlighted = [...words.keys()].filter((position) => coversPartOf(range, words[position]));
  if (highlighted.length === 0) return false;
  selection.removeAllRanges();
  changeMarks(highlighted, true);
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
    changeMarks([this.position], !this.word.classList.contains("marked"));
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
  byId("replies").replaceChildren(section("Reply", text, markingHint()));
  return cursor;
}

// Each look that a word can have, explained in that look.
function markingHint() {
  return element(
    "span",
    "legend",
    "Click a word to mark or unmark it, or drag over several. ",
    element("span", "like-cursor", "The boxed word"),
    " is the one that the space bar marks. ",
    element("span", "like-saved", "Yellow"),
    " marks are saved. ",
    element("span", "like-added", "Underlined"),
    " marks are new and ",
    element("span", "like-removed", "struck-out"),
    " ones are taken off, once you save.",
  );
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
    { key: "u", name: "Undo changes", action: undoChanges, decides: true },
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

// The next card with no label, going round to any that were skipped, and then to any with unsaved marks.
function nextToDo() {
  const later = firstUnlabelled(current + 1);
  return later === endPage() ? firstToDo() : later;
}

function firstToDo() {
  return Math.min(firstUnlabelled(0), cardsWithDrafts()[0] ?? endPage());
}

// Back goes the way that the rater came. At the start of that, it goes to the card before.
function trailBack() {
  return trail.length > 1 ? trail.slice(0, -1) : [Math.max(current - 1, 0)];
}

function moveControl(key, name, nextTrail) {
  return { key, name, action: () => goTo(nextTrail) };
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
  if (cardsWithDrafts().length > 0) {
    offered.push(moveControl("g", "Go to the unsaved marks", () => [...trail, cardsWithDrafts()[0] ?? endPage()]));
  } else {
    offered.push({ key: "enter", name: "Finish", action: finish, decides: true });
  }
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

  ({ rater, folder } = progress);
  pruneDrafts();
  if (view) {
    showCard(view);
  } else {
    showEndPage();
  }
  showSaved();
  scrollTo(0, 0);
  furthestScroll = 0;
}

// ---- Drawing the page ----

function labelledCount() {
  return answers.filter((answer) => answer !== null).length;
}

function count(number, one, many) {
  return `${number} ${number === 1 ? one : many}`;
}

// Draws all that depends on what is saved, and on the drafts.
function showSaved() {
  showProgress();
  if (wordElements().length > 0) drawMarks();
  for (const button of byId("keys").children) {
    const key = button.dataset.key;
    if (controls.get(key).answers) button.setAttribute("aria-pressed", answers[current] === key);
  }
  byId("saved").textContent = [savedSentence(), otherDraftsSentence()].join(" ").trim();
}

function savedSentence() {
  if (current === endPage()) return "";
  const answer = answers[current];
  if (wordElements().length === 0) {
    if (answer === null) return "";
    return `Your saved label is "${controls.get(answer).name}", the blue button. Another answer replaces it.`;
  }
  const saved = answer === null ? "" : `Your saved label marks ${count(answer.length, "word", "words")}.`;
  if (hasDraft(current)) return `${saved} Your changes are not saved until you press Save.`;
  return saved || "Press Save when you have read the reply, even if you mark nothing.";
}

function otherDraftsSentence() {
  const others = cardsWithDrafts().filter((number) => number !== current);
  if (others.length === 0) return "";
  const numbers = others.map((number) => number + 1).join(", ");
  return `Your changes to ${others.length === 1 ? "reply" : "replies"} ${numbers} are not saved yet.`;
}

function showProgress() {
  let status = `${labelledCount()} labelled`;
  if (current < endPage()) {
    status = `${current + 1} of ${answers.length} · ${status}`;
    if (answers[current] !== null) status += ", this one too";
  }
  byId("status").textContent = `${rater} · ${status}`;
  byId("progress").max = answers.length;
  byId("progress").value = labelledCount();
}

// By a section's title, what it is.
const HINTS = new Map([
  ["Rubric", "What to judge the reply by."],
  ["User's goal", "What the user wanted. The model was not told."],
  ["Question", "What the model was asked."],
  ["Context", "Further material that the suite gives for judging the reply."],
  ["Context of 1", "Further material that the suite gives for judging the first reply."],
  ["Context of 2", "Further material that the suite gives for judging the second reply."],
  ["Reference", "An answer that counts as right."],
  ["Reply", "What the model answered."],
  ["1", "The two replies are in random order."],
  ["2", "The two replies are in random order."],
]);

function showSections(id, titlesAndTexts) {
  byId(id).replaceChildren(...titlesAndTexts.map(([title, text]) => section(title, text, HINTS.get(title))));
}

function showCard(view) {
  byId("ask").textContent = view.ask;
  byId("help").hidden = false;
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
  let ask = left === 0 ? "Every reply is labelled." : `${left} still to label.`;
  let next = "Finish stops modeleval review, which then prints the result in the terminal.";
  if (left > 0) next += " You may finish now: the same command resumes with the rest.";
  if (cardsWithDrafts().length > 0) {
    ask = "Some marks are not saved.";
    next = "Save or undo your changes. Then you can finish.";
  }
  byId("ask").textContent = ask;
  byId("help").hidden = true;
  showSections("context", [...summarySections(), ["Next", next]]);
  showSections("replies", []);
  offer(endPageControls());
}

function summarySections() {
  const sections = [["Your labels", `You have labelled ${labelledCount()} of ${answers.length}, as ${rater}.`]];
  if (labelledCount() > 0) {
    const where = `They are saved in ${folder}. Commit that folder, so that your team and CI have them.`;
    sections.push(["Where they are", where]);
  }
  return sections;
}

// ---- Events, and the start ----

addEventListener("keydown", (event) => {
  const control = controls.get(event.key.toLowerCase());
  const pressesFocusedButton = event.target.tagName === "BUTTON" && [" ", "Enter"].includes(event.key);
  const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
  // Enter, held down on a button, would press it again on each card.
  if (pressesFocusedButton && event.repeat && !controls.get(event.target.dataset.key)?.repeats) {
    event.preventDefault();
  }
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
  if (busy) refuse(STILL_LOADING);
  perform(() => show(() => event.state ?? trail));
});

// The browser asks before it closes a tab that holds the only copy of something.
addEventListener("beforeunload", (event) => {
  const hasDrafts = answers !== undefined && cardsWithDrafts().length > 0;
  if (hasDrafts || saving) event.preventDefault();
});

// Each card opens at its top, wherever the browser last had it.
history.scrollRestoration = "manual";
perform(async () => {
  await show(() => history.state ?? [firstUnlabelled(0)]);
  history.replaceState(trail, "");
});
