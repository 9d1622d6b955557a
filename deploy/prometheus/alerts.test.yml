# promtool test rules alerts.test.yml
# `bad` crosses each threshold, `good` stays inside it, and `rare` has too little traffic to judge.
rule_files:
  - alerts.yml

tests:
  - name: a replica goes down
    interval: 1m
    input_series:
      - {series: 'up{job="gadserve", instance="a"}', values: 1x9 0x20}
      - {series: 'up{job="gadserve", instance="b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 12m, alertname: GadserveDown}
      - eval_time: 20m
        alertname: GadserveDown
        exp_alerts:
          - exp_labels: {severity: critical, job: gadserve, instance: a}
            exp_annotations: {summary: "A replica does not answer scrapes, or there is none."}

  - name: no replica exists
    interval: 1m
    alert_rule_test:
      - eval_time: 10m
        alertname: GadserveDown
        exp_alerts:
          - exp_labels: {severity: critical, job: gadserve}
            exp_annotations: {summary: "A replica does not answer scrapes, or there is none."}

  - name: outcomes
    interval: 1m
    input_series:
      - {series: 'gad_requests_total{schema="bad", outcome="ok"}', values: 0+80x30}
      - {series: 'gad_requests_total{schema="bad", outcome="length"}', values: 0+8x30}
      - {series: 'gad_requests_total{schema="bad", outcome="checks_failed"}', values: 0+4x30}
      - {series: 'gad_requests_total{schema="bad", outcome="budget_exhausted"}', values: 0+4x30}
      - {series: 'gad_requests_total{schema="bad", outcome="unavailable"}', values: 0+1x30}
      - {series: 'gad_requests_total{schema="bad", outcome="error"}', values: 0+1x14 20+6x15}
      - {series: 'gad_requests_total{schema="good", outcome="ok"}', values: 0+92x30}
      - {series: 'gad_requests_total{schema="good", outcome="length"}', values: 0+4x30}
      - {series: 'gad_requests_total{schema="good", outcome="checks_failed"}', values: 0+4x30}
      - {series: 'gad_requests_total{schema="good", outcome="unavailable"}', values: 0x27 1 1 1}
      - {series: 'gad_requests_total{schema="rare", outcome="length"}', values: 0+0.5x30}
      - {series: 'gad_requests_total{schema="rare", outcome="checks_failed"}', values: 0+0.5x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: GadserveErrors}
      - eval_time: 30m
        alertname: GadserveErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Over 1% of constrained requests end in a server error.}
      - eval_time: 30m
        alertname: GadserveLookupUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, schema: bad}
            exp_annotations: {summary: "bad gets 503s: a check cannot reach its table."}
      - eval_time: 30m
        alertname: GadserveUnanswered
        exp_alerts:
          - exp_labels: {severity: warning, schema: bad}
            exp_annotations: {summary: Over 5% of requests for bad run out of retries or budget.}
      - eval_time: 30m
        alertname: GadserveCutShort
        exp_alerts:
          - exp_labels: {severity: warning, schema: bad}
            exp_annotations: {summary: Over 5% of requests for bad reach max_tokens.}

  - name: quality, summed over replicas
    interval: 1m
    input_series:
      - {series: 'gad_outputs_total{schema="bad"}', values: 0+100x30}
      - {series: 'gad_schema_valid_total{schema="bad"}', values: 0+98x30}
      - {series: 'gad_valid_but_wrong_total{schema="bad", instance="a"}', values: 0+12x30}
      - {series: 'gad_valid_but_wrong_total{schema="bad", instance="b"}', values: 0+12x30}
      - {series: 'gad_answers_total{schema="bad", exact="false"}', values: 0+100x30}
      - {series: 'gad_empty_results_total{schema="bad"}', values: 0+55x30}
      - {series: 'gad_outputs_total{schema="good"}', values: 0+100x30}
      - {series: 'gad_schema_valid_total{schema="good"}', values: 0+100x30}
      - {series: 'gad_valid_but_wrong_total{schema="good"}', values: 0+18x30}
      - {series: 'gad_answers_total{schema="good", exact="true"}', values: 0+50x30}
      - {series: 'gad_answers_total{schema="good", exact="false"}', values: 0+50x30}
      - {series: 'gad_empty_results_total{schema="good"}', values: 0+45x30}
      - {series: 'gad_outputs_total{schema="rare"}', values: 0+1x30}
      - {series: 'gad_schema_valid_total{schema="rare"}', values: 0+0.5x30}
      - {series: 'gad_valid_but_wrong_total{schema="rare"}', values: 0+0.5x30}
      - {series: 'gad_answers_total{schema="rare", exact="true"}', values: 0+1x30}
      - {series: 'gad_empty_results_total{schema="rare"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: GadserveInvalidOutput
        exp_alerts:
          - exp_labels: {severity: warning, schema: bad}
            exp_annotations: {summary: Under 99% of first candidates for bad fit the schema.}
      - eval_time: 30m
        alertname: GadserveValidButWrong
        exp_alerts:
          - exp_labels: {severity: warning, schema: bad}
            exp_annotations: {summary: Over 20% of valid first candidates for bad fail a check.}
      - eval_time: 30m
        alertname: GadserveEmptyResults
        exp_alerts:
          - exp_labels: {severity: warning, schema: bad}
            exp_annotations: {summary: Over half of the answers for bad are empty.}
