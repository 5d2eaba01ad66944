"""One run, from its plan to its stored verdict.

pytest runs one test at a time, and a model is fast only in batches. So tests do not generate. All the
items are sent at the start to a *host*, a child process that holds one model, and each test only waits for
its reply and scores it. A baseline that is a model has finished before the first test. Under xdist, each
worker makes the plan and scores replies, and all else happens in pytest's main process. `running.Evaluation`
drives it all, so start there.

1. **Plan.** The plugin collects the suites. `scoring` makes and checks each one's metrics, and the result is
   a `plan.Plan`. `options` is what the user asked for, on the command line or in the `project`'s defaults.
   Meanwhile `early_hosts` has checkpoints hashed, and their libraries imported.
2. **Checks.** `preflight` opens a source of replies for the model and for each baseline: `live` for a model
   that replies now, `sources` for replies that were stored. It pairs the items with each baseline's, and
   refuses what cannot work, before any weights load.
3. **Generation.** `jobs` turns an item into requests, and `live` sends them. `probing` first finds out what
   a chat template that we cannot see does, and `trust` what may be reused from earlier runs. `progress`
   reports. In a run that may end early, `waves` sends a few at a time, as `pacing` allows.
4. **Scoring.** A test gets a `trials.Delivery`, scores the model's reply and each baseline's by the same
   code, and sends back a `trials.Scored`. Metrics that need a judge are scored ahead of the tests, by
   `judging`.
5. **Verdict.** The scores fill a `draft`. `saving` has it decided, and stores it with its reports.

`inspect_task` stands apart: it offers a suite to another harness.

Some words. An *item* is one question, and a *trial* one reply to it, named by a `Key`. A *case* is one pytest
test: a trial, scored by the suite's metrics or by one Python test. The *candidate* is the model under test. A
*relative* score, such as drift, is of the candidate's reply against one baseline's. A judge's *verdict* is
its score of one reply, and the run's is whether it passes.
"""
