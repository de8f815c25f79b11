// The pages work without this. It adds copy buttons, and keeps focus and scroll while choosing.

function dressSnippets() {
  for (const snippet of document.querySelectorAll(".snippet")) {
    snippet.querySelector(".copy").hidden = false;
    // A box for each word, so that a line does not break at the hyphen in a name.
    const code = snippet.querySelector("code");
    const box = (textContent) => Object.assign(document.createElement("span"), { textContent });
    code.replaceChildren(...code.textContent.split(/(\s+)/).map((part, n) => (n % 2 ? part : box(part))));
  }
}

async function copy(button) {
  const code = button.parentElement.querySelector("code");
  getSelection().selectAllChildren(code);
  // Plain HTTP, as is usual inside a cluster, has no clipboard object.
  if (navigator.clipboard) await navigator.clipboard.writeText(code.textContent);
  else document.execCommand("copy");
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

let latest;

async function choose(link) {
  latest = link;
  const response = await fetch(link.href).catch(() => null);
  if (!response?.ok) return location.assign(link.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (latest !== link) return;
  for (const part of [".picker", "footer"]) document.querySelector(part).replaceWith(page.querySelector(part));
  history.replaceState(null, "", link.href);
  document.getElementById(link.id)?.focus({ preventScroll: true });
  dressSnippets();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest(".options a");
  if (event.target.matches(".copy")) {
    copy(event.target);
  } else if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    choose(link);
  }
});

dressSnippets();
