"""Turns a suite file and its data into items.

    NAME.eval.toml  ->  SuiteSpec  ->  rows  ->  items  ->  Suite

Start with `load`, which takes these steps in order. Throughout, input that could mean two things is refused
with its place and the way out, since a wrong guess would be scored as the model's mistake.

The suite file:

    schema       its keys, as pydantic models
    user         its `[user]` table, and what a simulated user is told
    suite_file   reads them, and explains what is wrong with them

From data to rows:

    data         finds the files or the data set that a suite names, and hashes them
    tables       reads a file of any format, through `json_rows`, `delimited` or `columnar`
    rows         what those readers share
    hub          data sets on the Hugging Face hub

From rows to items:

    items        makes the items of all rows, and collects their faults
    fields       reads one row's prompt, answer and other fields, through `templates` and `messages`
    media        finds the images, sound and video that a model would not be given
    choices      multiple choice: options, and the answer keys that name them
    selection    `exclude` and `sample`
    fewshot      the examples that go before each prompt

`prompts` puts together what the model is sent for an item, and `answer_columns` says what a pipeline may not
read of its row. `lm_eval` holds what two other packages share: `tasks`, which runs lm-eval's tasks, and
`importing`, which reads its logs.
"""
