name: pytest-modeleval
description: Gate a language model on paired statistics, with a job summary and an annotation for each failed gate.
branding:
  icon: check-circle
  color: green

inputs:
  model:
    description: What --model takes. Required, unless merge is given.
    default: ""
  baseline:
    description: What --baseline takes, usually a stored run in the repository. For several, write one on each line.
    default: ""
  paths:
    description: Where the suites are. Split into words at spaces; quotes are honoured, and nothing is expanded.
    default: evals
  args:
    description: More arguments for pytest, split like paths.
    default: ""
  quick:
    description: A margin, such as 0.02, to pass as soon as a sample rules out a drop of that size. 0 asks for a full run.
    default: ""
  shard:
    description: I/N, to run one part of the items.
    default: ""
  merge:
    description: A folder of shards to join and gate, in place of running pytest.
    default: ""
  extras:
    description: The package's extras. Leave it empty for endpoints, functions and merging, which need no torch.
    default: hf
  cache:
    description: Whether hub models and replies are kept between jobs.
    default: "true"
  upload:
    description: Whether the run is uploaded as an artifact. It holds the prompts and the answer keys.
    default: "false"
  comment:
    description: Whether the summary is also one comment on the pull request, updated in place. It needs the permission pull-requests write.
    default: "false"
  name:
    description: Names the artifact, the comment and the reply cache. A shard adds -I-of-N.
    default: modeleval
  working-directory:
    description: Where pytest runs.
    default: .

outputs:
  verdict:
    description: pass, fail, incomplete, ungated or shard; none if no run was stored.
    value: ${{ steps.report.outputs.verdict }}
  run:
    description: The run's folder.
    value: ${{ steps.prepare.outputs.run }}

runs:
  using: composite
  steps:
    - id: prepare
      name: Check the inputs
      shell: bash
      env:
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_QUICK: ${{ inputs.quick }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_MERGE: ${{ inputs.merge }}
        INPUT_CACHE: ${{ inputs.cache }}
        INPUT_UPLOAD: ${{ inputs.upload }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_NAME: ${{ inputs.name }}
        PRIVATE: ${{ github.event.repository.private }}
      run: |
        refuse() { echo "::error title=modeleval::$1"; exit 4; }
        # With no model, pytest would skip every eval item and pass.
        [[ -n $INPUT_MODEL$INPUT_MERGE ]] || refuse "The input model is empty. Name a model, or shards in merge."
        [[ -z $INPUT_MERGE || -z $INPUT_MODEL$INPUT_BASELINE$INPUT_ARGS$INPUT_QUICK$INPUT_SHARD ]] ||
          refuse "merge takes no model, baseline, args, quick or shard. Give those to the jobs that run the shards."
        # Lines that all came out blank must not quietly turn the gate off.
        [[ -z $INPUT_BASELINE || $INPUT_BASELINE =~ [^[:space:]] ]] || refuse "The input baseline is blank. Name one, or leave it out."
        [[ $INPUT_SHARD =~ ^([0-9]+/[0-9]+)?$ ]] || refuse "The input shard must be I/N, such as 2/4."
        [[ $INPUT_NAME =~ ^[A-Za-z0-9._-]+$ ]] || refuse "The input name may hold letters, digits, '.', '_' and '-'."
        [[ "$INPUT_CACHE $INPUT_UPLOAD $INPUT_COMMENT " =~ ^((true|false)\ ){3}$ ]] ||
          refuse "The inputs cache, upload and comment must be true or false."

        cache=$INPUT_CACHE
        [[ -z $INPUT_MERGE ]] || cache=false
        secrets=${HF_TOKEN-}${HUGGING_FACE_HUB_TOKEN-}${MODELEVAL_API_KEY-}${MODELEVAL_BASELINE_API_KEY-}${MODELEVAL_JUDGE_API_KEY-}${MODELEVAL_USER_API_KEY-}
        if [[ $cache == true && -n $secrets && $PRIVATE != true ]]; then
          echo "Nothing is cached: a key is in use, and any pull request can read a public repository's caches."
          cache=false
        fi

        work=$(mktemp -d "$RUNNER_TEMP/modeleval.XXXXXXXX")
        models=$(printf '%s\0' "$INPUT_MODEL" "$INPUT_BASELINE" "$INPUT_ARGS" | sha256sum | cut -c 1-16)
        {
          echo "work=$work"
          echo "run=$work/run"
          echo "name=$INPUT_NAME${INPUT_SHARD:+-${INPUT_SHARD/\//-of-}}"
          echo "model-key=modeleval-model-$models"
          echo "attempt=${work##*.}"
          # A folder that the job names itself outlives the job, or is cached by it.
          if [[ $cache == true && -z ${HF_HOME-} ]]; then echo "hf-home=$RUNNER_TEMP/modeleval-hf"; fi
          if [[ $cache == true && -z ${MODELEVAL_CACHE-} ]]; then echo "replies=$RUNNER_TEMP/modeleval-replies"; fi
        } >> "$GITHUB_OUTPUT"

    - id: install
      name: Install pytest-modeleval
      shell: bash
      env:
        INPUT_EXTRAS: ${{ inputs.extras }}
      run: |
        # The usual build of torch brings gigabytes of CUDA libraries. One that is installed already stays.
        if [[ ,${INPUT_EXTRAS// /}, == *,hf,* ]] && ! nvidia-smi -L &> /dev/null &&
          ! python -P -m pip show --quiet torch &> /dev/null; then
          python -P -m pip install --quiet torch --index-url https://download.pytorch.org/whl/cpu ||
            echo "The CPU build of torch could not be installed, so the usual build is."
        fi
        python -P -m pip install --quiet "$GITHUB_ACTION_PATH${INPUT_EXTRAS:+[$INPUT_EXTRAS]}"

    # Only hub/ is kept: a login token would lie beside it.
    - id: restore-model
      if: steps.prepare.outputs.hf-home != ''
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.prepare.outputs.hf-home }}/hub
        key: ${{ steps.prepare.outputs.model-key }}

    - id: restore-replies
      if: steps.prepare.outputs.replies != ''
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.prepare.outputs.replies }}
        key: modeleval-replies-${{ steps.prepare.outputs.name }}.${{ steps.prepare.outputs.attempt }}
        restore-keys: modeleval-replies-${{ steps.prepare.outputs.name }}.

    - id: evaluate
      name: Evaluate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_QUICK: ${{ inputs.quick }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_MERGE: ${{ inputs.merge }}
        WORK: ${{ steps.prepare.outputs.work }}
        KEPT_MODELS: ${{ steps.prepare.outputs.hf-home }}
        KEPT_REPLIES: ${{ steps.prepare.outputs.replies }}
        # Whoever can read the repository can read this step's log.
        MODELEVAL_PUBLIC_LOG: "1"
      run: |
        if [[ -n $KEPT_MODELS ]]; then export HF_HOME=$KEPT_MODELS; fi
        if [[ -n $KEPT_REPLIES ]]; then export MODELEVAL_CACHE=$KEPT_REPLIES; fi
        if [[ -n $INPUT_MERGE ]]; then
          command=(modeleval merge --out "$WORK/run" -- "$INPUT_MERGE"/*/)
        else
          printf '%s\n' "$INPUT_PATHS" "$INPUT_ARGS" | xargs -r printf '%s\0' > "$WORK/words"
          mapfile -d '' words < "$WORK/words"
          command=(pytest "${words[@]}" "--modeleval-model=$INPUT_MODEL" "--modeleval-out=$WORK/run")
          # `read` drops the spaces around each line.
          while read -r baseline; do
            command+=(${baseline:+"--modeleval-baseline=$baseline"})
          done <<< "${INPUT_BASELINE//$'\r'/}"
          command+=(${INPUT_QUICK:+"--modeleval-quick=$INPUT_QUICK"})
          command+=(${INPUT_SHARD:+"--modeleval-shard=$INPUT_SHARD"})
        fi

        # A test may print a reply, and the runner must not obey it.
        token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$token"
        status=0
        "${command[@]}" 2>&1 || status=$?
        printf '\n::%s::\n' "$token"

        echo "status=$status" >> "$GITHUB_OUTPUT"
        if [[ -f $WORK/run/report.json ]]; then
          echo "stored=true" >> "$GITHUB_OUTPUT"
          if [[ -n $KEPT_MODELS && -d $KEPT_MODELS/hub ]]; then echo "downloaded=true" >> "$GITHUB_OUTPUT"; fi
        fi

    # Saved here, and not after the job, so that a failed gate keeps them too.
    - id: save-model
      if: steps.evaluate.outputs.downloaded == 'true' && steps.restore-model.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.prepare.outputs.hf-home }}/hub
        key: ${{ steps.prepare.outputs.model-key }}

    - id: save-replies
      if: steps.evaluate.outputs.stored == 'true' && steps.prepare.outputs.replies != ''
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.prepare.outputs.replies }}
        key: modeleval-replies-${{ steps.prepare.outputs.name }}.${{ steps.prepare.outputs.attempt }}

    - id: upload
      if: steps.evaluate.outputs.stored == 'true' && inputs.upload == 'true'
      uses: actions/upload-artifact@v6
      with:
        name: ${{ steps.prepare.outputs.name }}
        path: ${{ steps.prepare.outputs.run }}
        overwrite: true

    # The only step that is given the token. A shard has no verdict to post.
    - id: comment
      name: Comment on the pull request
      if: inputs.comment == 'true' && inputs.shard == '' && github.event.pull_request.number != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        RUN: ${{ steps.prepare.outputs.run }}
        STATUS: ${{ steps.evaluate.outputs.status }}
        NAME: ${{ inputs.name }}
        NUMBER: ${{ github.event.pull_request.number }}
        COMMIT: ${{ github.event.pull_request.head.sha }}
        GITHUB_TOKEN: ${{ github.token }}
      run: python -P -m pytest_modeleval.reports.comment "$RUN" "$STATUS" "$NAME" "$NUMBER" "$COMMIT"

    - id: report
      name: Report the verdict
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        RUN: ${{ steps.prepare.outputs.run }}
        STATUS: ${{ steps.evaluate.outputs.status }}
      run: python -P -m pytest_modeleval.reports.github "$RUN" "$STATUS"
