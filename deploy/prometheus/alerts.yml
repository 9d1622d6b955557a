groups:
  - name: gadserve
    rules:
      - alert: GadserveDown
        expr: up{job="gadserve"} == 0 or absent(up{job="gadserve"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A replica does not answer scrapes, or there is none.

      - alert: GadserveErrors
        expr: |
          sum(rate(gad_requests_total{outcome="error"}[5m]))
            / sum(rate(gad_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of constrained requests end in a server error.

      - alert: GadserveLookupUnavailable
        expr: sum by (schema) (rate(gad_requests_total{outcome="unavailable"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.schema }} gets 503s: a check cannot reach its table."

      - alert: GadserveInvalidOutput
        expr: |
          sum by (schema) (increase(gad_schema_valid_total[15m]))
            / (sum by (schema) (increase(gad_outputs_total[15m])) >= 20) < 0.99
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Under 99% of first candidates for {{ $labels.schema }} fit the schema."

      - alert: GadserveValidButWrong
        expr: |
          sum by (schema) (increase(gad_valid_but_wrong_total[15m]))
            / (sum by (schema) (increase(gad_schema_valid_total[15m])) >= 20) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 20% of valid first candidates for {{ $labels.schema }} fail a check."

      - alert: GadserveUnanswered
        expr: |
          sum by (schema) (increase(gad_requests_total{outcome=~"checks_failed|budget_exhausted"}[15m]))
            / (sum by (schema) (increase(gad_requests_total[15m])) >= 20) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests for {{ $labels.schema }} run out of retries or budget."

      - alert: GadserveCutShort
        expr: |
          sum by (schema) (increase(gad_requests_total{outcome="length"}[15m]))
            / (sum by (schema) (increase(gad_requests_total[15m])) >= 20) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests for {{ $labels.schema }} reach max_tokens."

      - alert: GadserveEmptyResults
        expr: |
          sum by (schema) (increase(gad_empty_results_total[15m]))
            / (sum by (schema) (increase(gad_answers_total[15m])) >= 20) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over half of the answers for {{ $labels.schema }} are empty."
