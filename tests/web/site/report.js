/* global location */

/** Posts the result to the page's server, whose answer is the next page to go to. */
export async function report(work) {
  const result = await work().catch((error) => ({ failure: `${error}` }));
  const answer = await fetch("/report", { method: "POST", body: JSON.stringify(result) });
  location.assign(await answer.text());
}
