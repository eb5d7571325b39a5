// Keyboard and mouse controls for review cards. A card changes only after the server confirms that its decision is on disk.
const ACTIONS_BY_KEY = {
  a: "accept",
  r: "reject",
  c: "correct",
  s: "skip",
  u: "undo",
  n: "next-page",
  j: "next-card",
  k: "previous-card",
};
const OUTCOME_LABELS = { accept: "Accepted", reject: "Rejected", correct: "Corrected", skip: "Skipped" };
const REPEATABLE_ACTIONS = ["next-card", "previous-card"]; // holding down any other key acts only once

const cards = [...document.querySelectorAll(".card")];
const nextPageLink = document.getElementById("next-page");
const sentDecisions = new Map(); // by card, in the order of deciding; a skipped card has an empty list
let currentCard = cards[0];
let actionQueue = Promise.resolve(); // serializes actions, so that they run in input order

function createDecision(factJson, decision) {
  const [head, relation, tail] = JSON.parse(factJson);
  return { head, relation, tail, decision, was: "undecided" };
}

function buildDecisions(card, action) {
  const { fact, suggestedFact } = card.dataset;
  switch (action) {
    case "accept":
      return [createDecision(fact, "accepted")];
    case "reject":
      return [createDecision(fact, "rejected")];
    case "correct":
      return [createDecision(fact, "rejected"), createDecision(suggestedFact, "accepted")];
    default:
      return [];
  }
}

// Returns whether the decisions were saved. A failure is shown on the card.
async function saveDecisions(card, decisions) {
  const errorMessage = card.querySelector(".alert");
  try {
    if (decisions.length) {
      const headers = { "Content-Type": "application/json" };
      const response = await fetch("/api/decisions", { method: "POST", headers, body: JSON.stringify({ decisions }) });
      if (!response.ok) throw new Error((await response.json()).error);
    }
    errorMessage.hidden = true;
    return true;
  } catch (error) {
    const isNetworkError = error instanceof TypeError;
    errorMessage.textContent = `Not saved. ${isNetworkError ? "The server is not responding." : error.message}`;
    errorMessage.hidden = false;
    return false;
  }
}

async function decideCard(card, action) {
  if (!card || sentDecisions.has(card) || !card.querySelector(`[data-action="${action}"]`)) return;
  const decisions = buildDecisions(card, action);
  if (!(await saveDecisions(card, decisions))) return;
  sentDecisions.set(card, decisions);
  card.dataset.outcome = action;
  card.querySelector("output").textContent = OUTCOME_LABELS[action];
  const followingCards = cards.slice(cards.indexOf(card));
  const nextUndecidedCard = [...followingCards, ...cards].find((candidate) => !sentDecisions.has(candidate));
  focusElement(nextUndecidedCard ?? nextPageLink ?? card);
}

async function undoDecision(card) {
  if (!sentDecisions.has(card)) return;
  const reversals = sentDecisions.get(card).map((sent) => ({ ...sent, decision: "undecided", was: sent.decision }));
  if (!(await saveDecisions(card, reversals))) return;
  sentDecisions.delete(card);
  delete card.dataset.outcome;
  focusElement(card);
}

function focusElement(element) {
  element?.focus({ preventScroll: true });
  element?.scrollIntoView({ block: "nearest" });
}

// The server omits decided facts from its list, so the offset advances only by the cards that remain undecided.
function openNextPage() {
  if (!nextPageLink) return;
  const url = new URL(nextPageLink.href);
  const undecidedCount = cards.filter((card) => !sentDecisions.get(card)?.length).length;
  url.searchParams.set("skipped", Number(nextPageLink.dataset.offset) + undecidedCount);
  location.assign(url);
}

// `card` is the card that was clicked. A key press has none.
function performAction(action, card) {
  switch (action) {
    case "undo":
      return undoDecision(card ?? [...sentDecisions.keys()].at(-1));
    case "next-page":
      return openNextPage();
    case "next-card":
      return focusElement(cards[cards.indexOf(currentCard) + 1]);
    case "previous-card":
      return focusElement(cards[cards.indexOf(currentCard) - 1]);
    default:
      return decideCard(card ?? currentCard, action);
  }
}

function enqueueAction(action, card) {
  actionQueue = actionQueue.then(() => performAction(action, card));
}

function setCurrentCard(card) {
  currentCard?.classList.remove("current");
  currentCard = card;
  currentCard?.classList.add("current");
}

setCurrentCard(currentCard);
cards.forEach((card) => card.addEventListener("focusin", () => setCurrentCard(card)));
document.addEventListener("click", (event) => {
  const control = event.target.closest("[data-action]");
  if (!control) return;
  event.preventDefault();
  enqueueAction(control.dataset.action, control.closest(".card"));
});
document.addEventListener("keydown", (event) => {
  const action = ACTIONS_BY_KEY[event.key.toLowerCase()];
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (!action || hasModifier || event.target.closest("input, select")) return;
  if (!event.repeat || REPEATABLE_ACTIONS.includes(action)) enqueueAction(action);
});
