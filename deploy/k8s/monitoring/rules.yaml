# For a Prometheus without the Operator: sed '1,/^spec:/d' rules.yaml > loop-gate.rules.yaml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: loop-gate
spec:
  groups:
    - name: loop-gate.health
      rules:
        - alert: LoopGateDown
          expr: up{job=~".*loop-gate.*"} == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The gate at {{ $labels.instance }} does not answer.
            description: Its pod may serve nothing. Read the log of the loop-gate container.
        - alert: LoopGateConfigRejected
          expr: loop_gate_config_ok == 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: The gate at {{ $labels.instance }} has a bad or missing config.
            description: A running gate keeps its last good config, and a new one does not enforce. Run deploy/flip status.
        - alert: LoopGateConfigDiffers
          expr: count by (namespace) (count by (namespace, digest) (loop_gate_config_info == 1)) > 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The gates in {{ $labels.namespace }} run {{ $value }} different configs.
            description: A flip or an upgrade has not reached every pod. Run deploy/flip status.
        - alert: LoopGateFaults
          expr: sum by (namespace, part) (increase(loop_gate_faults_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: The gate in {{ $labels.namespace }} survived errors in its {{ $labels.part }} code.
            description: Those requests may have gone unwatched. The gate's log has the errors.
        - alert: LoopGateEngineUnreachable
          # An engine that is still loading has served nothing, and its probes fail through the gate.
          expr: |
            rate(loop_gate_upstream_errors_total[5m]) > 0
            and on (job, instance) loop_gate_generated_tokens_total > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The gate at {{ $labels.instance }} keeps losing its engine.
            description: Connections to the engine fail or break. Read the engine's log.
        - alert: LoopGateCpuSaturated
          expr: rate(process_cpu_seconds_total[5m]) > 0.8 and on (job, instance) loop_gate_config_ok
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The gate at {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its one core.
            description: At a full core it delays tokens. Spread the load over more pods, or run deploy/flip off.

    - name: loop-gate.loops
      rules:
        - record: loop_gate:requests:increase15m
          expr: sum by (namespace, model, outcome) (increase(loop_gate_requests_total[15m]))
        - record: loop_gate:looped:increase15m
          expr: sum without (outcome) (loop_gate:requests:increase15m{outcome=~"would_have_cut|recovered|cut"})
        - alert: LoopGateLoopRateHigh
          expr: (loop_gate:looped:increase15m >= 10) / sum without (outcome) (loop_gate:requests:increase15m) > 0.05
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} loop."
            description: Suspect a new model, engine version or prompt, or a workload that repeats on purpose.
        - alert: LoopGateRecoveryLow
          expr: |
            sum without (outcome) (loop_gate:requests:increase15m{outcome="cut"} >= 5)
            / sum without (outcome) (loop_gate:requests:increase15m{outcome=~"recovered|cut"}) > 0.25
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of the loops of {{ $labels.model }} end as a cut."
            description: Retries do not cure them, which is also how false alarms look. deploy/flip shadow stops the cutting.

    # Each summary fires for a few minutes by the clock, so Alertmanager sends it once a period.
    - name: loop-gate.summaries
      interval: 1m
      rules:
        - alert: LoopGateSummary
          expr: |
            label_replace(
              round(sum by (namespace) (increase(loop_gate_requests_total{outcome=~"would_have_cut|recovered|cut"}[15m]))) > 0
              and on () minute() % 15 < 3,
              "window", "15m", "", "")
            or label_replace(
              round(sum by (namespace) (increase(loop_gate_requests_total{outcome=~"would_have_cut|recovered|cut"}[24h])))
              and on () hour() == 9 and on () minute() < 3,
              "window", "24h", "", "")
          labels: {severity: none}
          annotations:
            summary: "Loops in {{ $labels.namespace }}, last {{ $labels.window }}: {{ printf \"%.0f\" $value }}"
            description: >-
              {{ $sum := printf "sum(increase(loop_gate_%%s_total{namespace=%q,%%s}[%s])) or vector(0)" $labels.namespace $labels.window -}}
              {{ printf $sum "requests" "" | query | first | value | printf "%.0f" }} requests.
              Enforce recovered {{ printf $sum "requests" "outcome='recovered'" | query | first | value | printf "%.0f" }},
              cut {{ printf $sum "requests" "outcome='cut'" | query | first | value | printf "%.0f" }}
              and saved about {{ printf $sum "seconds_saved" "" | query | first | value | humanizeDuration }} of slot time.
              Shadow would have cut {{ printf $sum "requests" "outcome='would_have_cut'" | query | first | value | printf "%.0f" }},
              which ran on for {{ printf $sum "tokens_after_alarm" "mode='shadow'" | query | first | value | printf "%.0f" }} tokens
              and {{ printf $sum "seconds_after_alarm" "mode='shadow'" | query | first | value | humanizeDuration }}.
