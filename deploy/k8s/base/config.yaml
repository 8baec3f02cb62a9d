apiVersion: v1
kind: ConfigMap
metadata:
  name: loop-gate
data:
  config.yaml: |
    # The gates reload this file by themselves; deploy/flip checks a change and makes it quick.
    # A line such as `#attempts: 3` shows a default. Remove the # to set it.

    # off: relay only. shadow: report loops and change nothing. enforce: cut loops and retry.
    mode: shadow
    # The share of requests that enforce mode acts on. The rest run in shadow.
    enforce_percent: 100
    # Whether a client may lower the mode for one request, by X-Loop-Gate or the field "loop_gate".
    #allow_opt_out: true
    # How long a stream's repeating tail may be held back while the gate waits to see if it is a loop.
    #hold_seconds: 20

    # What counts as a loop. A higher value means a later cut; `loop-gate calibrate` fits them.
    detect:
      # The rules in use. exact: the same text, back to back. numbered: the same under a rising number.
      # drift: prose that keeps reusing its phrases. stall: reasoning that brings nothing new. runon: words
      # or blank space with no punctuation. classic, off by default: runs of words that occur more than once.
      #rules: [exact, numbered, drift, stall, runon]
      # How many characters an exact or numbered repetition may run in reasoning.
      #repeat_chars: 550
      # The same in an answer or a tool call, where repetition may be what was asked for.
      #answer_repeat_chars: 2100
      # How many characters reasoning may go on reusing its own phrases.
      #drift_chars: 1250
      # The same in an answer or a tool call.
      #answer_drift_chars: 3000
      # How many characters reasoning may bring next to nothing new.
      #stall_chars: 55000
      # How many characters reasoning may run with no punctuation.
      #runon_chars: 3000
      # The same in an answer or a tool call.
      #answer_runon_chars: 12000
      # For the classic rule: the length of a run, in words.
      #classic_window_words: 32
      # It judges no output with fewer words than this.
      #classic_min_words: 3000
      # Some run must have occurred this often.
      #classic_repeats: 5
      # And this share of all runs must occur more than once.
      #classic_share: 0.35

    # How hard enforce mode tries.
    retry:
      # Attempts for one request, the first included. With 1, a loop is cut and never retried.
      #attempts: 3
      # No retry starts once a request is this old. Keep the pod's grace period above it.
      #budget_seconds: 600
      # Retries at once in one pod. Past it loops are only cut, so a sick engine gets no extra load.
      #max_concurrent: 32
      # The sampling of each retry in turn; later retries stay on the last rung. A client's higher value
      # stays, or its lower top_p. A rung takes temperature, top_p, presence_penalty, frequency_penalty
      # and repetition_penalty; the last two can corrupt answers that are meant to repeat.
      #ladder:
      #  - {temperature: 0.7, top_p: 0.8, presence_penalty: 1.5}
      #  - {temperature: 0.7, presence_penalty: 1.5}

    # Flagged outputs, saved so that you can look for false alarms. They hold the model's text.
    samples:
      # Where they go. Without a folder, none are saved. In the pod, /var/lib/loop-gate is writable.
      #folder:
      # The oldest are deleted beyond this size.
      #max_megabytes: 100
      # Any are deleted at this age.
      #max_days: 7

    # Overrides of any setting above, by a model's name or a glob. For example:
    #   models:
    #     "Qwen/*": {enforce_percent: 10, detect: {repeat_chars: 900}}
    #     table-extractor: {mode: shadow}
    #models: {}
