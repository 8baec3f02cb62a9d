# promtool's unit tests. test_monitoring.py runs them beside the rules, taken out of their PrometheusRule.
rule_files: [loop-gate.rules.yaml]
tests:
  - name: a healthy gate, beside an engine that is busy, down or loading, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="llm/loop-gate", instance="a"}', values: 1x60}
      - {series: 'up{job="vllm", instance="b"}', values: 0x60}
      - {series: 'loop_gate_config_ok{job="llm/loop-gate", instance="a"}', values: 1x60}
      - {series: 'loop_gate_config_info{namespace="llm", instance="a", digest="1"}', values: 1x60}
      - {series: 'loop_gate_config_info{namespace="other", instance="c", digest="2"}', values: 1x60}
      - {series: 'loop_gate_faults_total{namespace="llm", part="reply"}', values: 3x60}
      - {series: 'loop_gate_upstream_errors_total{job="llm/loop-gate", instance="loading"}', values: 0+12x60}
      - {series: 'process_cpu_seconds_total{job="llm/loop-gate", instance="a"}', values: 0+12x60}
      - {series: 'process_cpu_seconds_total{job="vllm", instance="b"}', values: 0+120x60}
      - {series: 'loop_gate_requests_total{namespace="llm", model="m", outcome="healthy"}', values: 0+1000x60}
      - {series: 'loop_gate_requests_total{namespace="llm", model="m", outcome="recovered"}', values: 0+10x60}
      - {series: 'loop_gate_requests_total{namespace="llm", model="m", outcome="cut"}', values: 0+1x60}
      - {series: 'loop_gate_requests_total{namespace="llm", model="rare", outcome="cut"}', values: 0+0.2x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertname!="LoopGateSummary"}', eval_time: 50m, exp_samples: []}

  - name: each fault of the gate raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="llm/loop-gate", instance="b"}', values: 0x30}
      - {series: 'loop_gate_config_ok{job="j", instance="a"}', values: 0x30}
      - {series: 'loop_gate_config_info{namespace="llm", instance="a", digest="1"}', values: 1x30}
      - {series: 'loop_gate_config_info{namespace="llm", instance="c", digest="2"}', values: 1x30}
      - {series: 'loop_gate_faults_total{namespace="llm", part="reply"}', values: 0x15 1x15}
      - {series: 'loop_gate_upstream_errors_total{job="j", instance="a"}', values: 0+12x30}
      - {series: 'loop_gate_generated_tokens_total{job="j", instance="a", model="m"}', values: 900x30}
      - {series: 'process_cpu_seconds_total{job="j", instance="a"}', values: 0+54x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LoopGateDown"}', value: 1}
          - {labels: '{alertname="LoopGateConfigRejected"}', value: 1}
          - {labels: '{alertname="LoopGateConfigDiffers"}', value: 1}
          - {labels: '{alertname="LoopGateFaults"}', value: 1}
          - {labels: '{alertname="LoopGateEngineUnreachable"}', value: 1}
          - {labels: '{alertname="LoopGateCpuSaturated"}', value: 1}

  - name: many loops, of which few recover
    interval: 1m
    input_series:
      - {series: 'loop_gate_requests_total{namespace="llm", model="m", outcome="healthy"}', values: 0+90x60}
      - {series: 'loop_gate_requests_total{namespace="llm", model="m", outcome="recovered"}', values: 0+6x60}
      - {series: 'loop_gate_requests_total{namespace="llm", model="m", outcome="cut"}', values: 0+4x60}
    alert_rule_test:
      - alertname: LoopGateLoopRateHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: {namespace: llm, model: m, severity: warning}
            exp_annotations:
              summary: 10% of requests to m loop.
              description: Suspect a new model, engine version or prompt, or a workload that repeats on purpose.
      - alertname: LoopGateRecoveryLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {namespace: llm, model: m, severity: warning}
            exp_annotations:
              summary: 40% of the loops of m end as a cut.
              description: Retries do not cure them, which is also how false alarms look. deploy/flip shadow stops the cutting.

  - name: the summary comes on the quarter hour, with the figures of its own namespace
    interval: 1m
    input_series:
      - {series: 'loop_gate_requests_total{namespace="llm", outcome="healthy"}', values: 0+94x60}
      - {series: 'loop_gate_requests_total{namespace="llm", outcome="recovered"}', values: 0+3x60}
      - {series: 'loop_gate_requests_total{namespace="llm", outcome="cut"}', values: 0+1x60}
      - {series: 'loop_gate_requests_total{namespace="llm", outcome="would_have_cut"}', values: 0+2x60}
      - {series: 'loop_gate_seconds_saved_total{namespace="llm"}', values: 0+600x60}
      - {series: 'loop_gate_tokens_after_alarm_total{namespace="llm", mode="shadow"}', values: 0+1000x60}
      - {series: 'loop_gate_tokens_after_alarm_total{namespace="llm", mode="enforce"}', values: 0+7x60}
      - {series: 'loop_gate_seconds_after_alarm_total{namespace="llm", mode="shadow"}', values: 0+20x60}
      - {series: 'loop_gate_requests_total{namespace="calm", outcome="healthy"}', values: 0+50x60}
      - {series: 'loop_gate_requests_total{namespace="calm", outcome="cut"}', values: 0x60}
    alert_rule_test:
      - {alertname: LoopGateSummary, eval_time: 29m, exp_alerts: []}
      - alertname: LoopGateSummary
        eval_time: 30m
        exp_alerts:
          - exp_labels: {namespace: llm, window: 15m, severity: none}
            exp_annotations:
              summary: "Loops in llm, last 15m: 90"
              description: >-
                1500 requests. Enforce recovered 45, cut 15 and saved about 2h 30m 0s of slot time.
                Shadow would have cut 30, which ran on for 15000 tokens and 5m 0s.
      - {alertname: LoopGateSummary, eval_time: 33m, exp_alerts: []}

  - name: the daily summary comes at 09:00 UTC, also after a day with no loops
    interval: 1m
    input_series:
      - {series: 'loop_gate_requests_total{namespace="calm", outcome="healthy"}', values: 0+10x2100}
      - {series: 'loop_gate_requests_total{namespace="calm", outcome="cut"}', values: 0x2100}
    alert_rule_test:
      - {alertname: LoopGateSummary, eval_time: 32h, exp_alerts: []}
      - alertname: LoopGateSummary
        eval_time: 33h
        exp_alerts:
          - exp_labels: {namespace: calm, window: 24h, severity: none}
            exp_annotations:
              summary: "Loops in calm, last 24h: 0"
              description: >-
                14400 requests. Enforce recovered 0, cut 0 and saved about 0s of slot time.
                Shadow would have cut 0, which ran on for 0 tokens and 0s.
      - {alertname: LoopGateSummary, eval_time: 33h15m, exp_alerts: []}
