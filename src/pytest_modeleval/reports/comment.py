"""Keeps the job summary as one comment on a pull request. Failing to post never fails the job.

The action runs `python -m pytest_modeleval.reports.comment RUN STATUS NAME NUMBER COMMIT`.
"""

import itertools
import os
import sys
from pathlib import Path

import httpx2

from pytest_modeleval.files import encode
from pytest_modeleval.reports.github import fitted, notice, workflow_command

COMMENT_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters."""
AUTHOR = "github-actions[bot]"
COMMENTS_PER_PAGE = 100


def post(api: httpx2.Client, number: str, marker: str, body: str) -> None:
    """Write `body` over our comment that opens with `marker`, or else as a new one."""
    content = {"body": f"{marker}\n{body}"}
    for page in itertools.count(1):
        listed = api.get(f"issues/{number}/comments", params={"per_page": COMMENTS_PER_PAGE, "page": page})
        comments = listed.raise_for_status().json()
        for comment in comments:
            # Anyone can write the marker, and could then edit the verdict.
            if (comment["user"] or {}).get("login") == AUTHOR and comment["body"].startswith(marker):
                api.patch(f"issues/comments/{comment['id']}", json=content).raise_for_status()
                return
        if len(comments) < COMMENTS_PER_PAGE:
            api.post(f"issues/{number}/comments", json=content).raise_for_status()
            return


def main(folder: str, status: str, name: str, number: str, commit: str) -> None:
    """Each `name` keeps a comment of its own on the pull request with this `number`."""
    env = os.environ
    summary = notice(Path(folder), int(status), Path(env["GITHUB_WORKSPACE"])).summary
    job = f"{env['GITHUB_SERVER_URL']}/{env['GITHUB_REPOSITORY']}/actions/runs/{env['GITHUB_RUN_ID']}"
    body = encode(f"{fitted(summary, COMMENT_BYTES)}\n`{name}` at {commit}: [the job]({job})\n").decode()
    headers = {"Authorization": f"Bearer {env['GITHUB_TOKEN']}", "Accept": "application/vnd.github+json"}
    repository = f"{env['GITHUB_API_URL']}/repos/{env['GITHUB_REPOSITORY']}/"
    try:
        with httpx2.Client(base_url=repository, headers=headers, timeout=30) as api:
            post(api, number, f"<!-- modeleval: {name} -->", body)
    except (httpx2.HTTPError, ValueError) as error:
        print(_annotation_for(error))


def _annotation_for(error: Exception) -> str:
    """Says why there is no comment. A job that may not comment is usual, and gets no warning."""
    code = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else None
    if code in (403, 404):
        level = "notice"
        why = "This job may not comment: it is from a fork, or lacks the permission pull-requests: write."
    else:
        level = "warning"
        why = f"The comment could not be posted ({code or type(error).__name__})."
    return workflow_command(level, "no comment", f"{why} The job summary has the result.")


if __name__ == "__main__":
    main(*sys.argv[1:])
