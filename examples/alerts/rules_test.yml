# Run with: promtool test rules rules_test.yml
rule_files: [rules.yml]

tests:
  - name: spikes of lag are quiet, however high and however often
    interval: 1m
    input_series:
      - {series: 'orderloom_view_lag_seconds{job="shop", view="history"}', values: 1 900 900 900 1 900 900 900 1 900 1}
    alert_rule_test:
      - {alertname: OrderloomViewIsBehind, eval_time: 3m, exp_alerts: []}
      - {alertname: OrderloomViewIsBehind, eval_time: 7m, exp_alerts: []}
      - {alertname: OrderloomViewIsBehind, eval_time: 9m, exp_alerts: []}

  - name: lag that lasts fires once, whatever the number of processes
    interval: 1m
    input_series:
      - {series: 'orderloom_view_lag_seconds{job="shop", view="history", instance="a"}', values: 1+60x10}
      - {series: 'orderloom_view_lag_seconds{job="shop", view="history", instance="b"}', values: 1+60x10}
    alert_rule_test:
      - {alertname: OrderloomViewIsBehind, eval_time: 5m, exp_alerts: []}
      - alertname: OrderloomViewIsBehind
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: page, job: shop, view: history}
            exp_annotations:
              summary: "The view history has been behind for minutes. The console says why."

  - name: orders that stay late, and a pause that was forgotten
    interval: 1m
    input_series:
      - {series: 'orderloom_orders_late{job="shop", flow="order"}', values: 0 0 3x10}
      - {series: 'orderloom_pause_seconds{job="shop", flow="order", step="charge"}', values: 3300+60x10}
    alert_rule_test:
      - {alertname: OrderloomOrdersAreLate, eval_time: 4m, exp_alerts: []}
      - {alertname: OrderloomPauseGoesOn, eval_time: 4m, exp_alerts: []}
      - alertname: OrderloomOrdersAreLate
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop, flow: order}
            exp_annotations:
              summary: "3 orders of order are late. The flow's page says where."
      - alertname: OrderloomPauseGoesOn
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop, flow: order, step: charge}
            exp_annotations:
              summary: "A pause of order has lasted over an hour. Was it forgotten?"

  - name: a limit's queue that grows old, and schedules that fail or do not run
    interval: 1m
    input_series:
      - {series: 'orderloom_limit_wait_seconds{job="shop", limit="erp"}', values: 3400+60x15}
      - {series: 'orderloom_schedule_failed_ticks{job="shop", schedule="monthly"}', values: 1x15}
      - {series: 'orderloom_schedule_overdue_seconds{job="shop", schedule="daily"}', values: 0+60x15}
    alert_rule_test:
      - {alertname: OrderloomLimitQueueIsOld, eval_time: 7m, exp_alerts: []}
      - alertname: OrderloomLimitQueueIsOld
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop, limit: erp}
            exp_annotations:
              summary: "Orders wait over an hour for the limit erp."
      - {alertname: OrderloomScheduleIsBehind, eval_time: 9m, exp_alerts: []}
      - alertname: OrderloomScheduleIsBehind
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: page, job: shop, schedule: monthly}
            exp_annotations:
              summary: "The schedule monthly has not made all its orders."
          - exp_labels: {severity: page, job: shop, schedule: daily}
            exp_annotations:
              summary: "The schedule daily has not made all its orders."

  - name: orders that are stuck or left waiting
    interval: 1m
    input_series:
      - {series: 'orderloom_orders_needing_attention{job="shop", flow="checkout"}', values: 2x10}
      - {series: 'orderloom_backlog_age_seconds{job="shop", flow="checkout"}', values: 0+61x10}
    alert_rule_test:
      - {alertname: OrderloomOrdersNeedAttention, eval_time: 4m, exp_alerts: []}
      - alertname: OrderloomOrdersNeedAttention
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page, job: shop, flow: checkout}
            exp_annotations:
              summary: "2 orders of checkout need a person. The console says why."
      - {alertname: OrderloomBacklogIsOld, eval_time: 5m, exp_alerts: []}
      - alertname: OrderloomBacklogIsOld
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: page, job: shop, flow: checkout}
            exp_annotations:
              summary: "Orders of checkout wait over a minute for a node. Add processors."

  - name: a third of the orders fail in one flow, and a tenth in another
    interval: 1m
    input_series:
      - {series: 'orderloom_orders{job="shop", flow="checkout", status="FAILED"}', values: 0+10x30}
      - {series: 'orderloom_orders{job="shop", flow="checkout", status="COMPLETE"}', values: 0+20x30}
      - {series: 'orderloom_orders{job="shop", flow="returns", status="FAILED"}', values: 0+10x30}
      - {series: 'orderloom_orders{job="shop", flow="returns", status="COMPLETE"}', values: 0+90x30}
    alert_rule_test:
      - {alertname: OrderloomManyOrdersFail, eval_time: 10m, exp_alerts: []}
      - alertname: OrderloomManyOrdersFail
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop, flow: checkout}
            exp_annotations:
              summary: "Over a quarter of the orders of checkout fail."

  - name: one crash is quiet, and one every few minutes is not
    interval: 1m
    input_series:
      - {series: 'orderloom_takeovers_total{job="other"}', values: 0 50x40}
      - {series: 'orderloom_takeovers_total{job="shop"}', values: 0+1x40}
      - {series: 'orderloom_process_replacements_total{job="other", roles="relay"}', values: 0 5x40}
      - {series: 'orderloom_process_replacements_total{job="shop", roles="relay"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: OrderloomProcessesKeepDying, eval_time: 15m, exp_alerts: []}
      - alertname: OrderloomProcessesKeepDying
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop, roles: relay}
            exp_annotations:
              summary: "The process for relay keeps being replaced. The log says why."
      - {alertname: OrderloomTakeoversGoOn, eval_time: 15m, exp_alerts: []}
      - alertname: OrderloomTakeoversGoOn
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop}
            exp_annotations:
              summary: "Nodes keep losing their orders. Look for crashes and frozen processes."

  - name: a view that is wrong or has stopped
    interval: 1m
    input_series:
      - {series: 'orderloom_view_stopped{job="shop", view="history"}', values: 0 1x20}
      - {series: 'orderloom_view_dead_letters{job="shop", view="history"}', values: 0 1x20}
      - {series: 'orderloom_view_drift{job="shop", view="history"}', values: 0 1x20}
    alert_rule_test:
      - {alertname: OrderloomViewHasStopped, eval_time: 0m, exp_alerts: []}
      - alertname: OrderloomViewHasStopped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: page, job: shop, view: history}
            exp_annotations:
              summary: "The view history cannot read on. The console names the remedy."
      - {alertname: OrderloomDeadLetters, eval_time: 10m, exp_alerts: []}
      - alertname: OrderloomDeadLetters
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop, view: history}
            exp_annotations:
              summary: "The view history has dead letters. Retry or discard them."
      - {alertname: OrderloomViewHasDrifted, eval_time: 3m, exp_alerts: []}
      - alertname: OrderloomViewHasDrifted
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop, view: history}
            exp_annotations:
              summary: "Run: orderloom views reconcile history --all --repair"

  - name: a sink that stays behind
    interval: 1m
    input_series:
      - {series: 'orderloom_sink_fresh{job="shop", sink="history.redis"}', values: 1 0x20}
    alert_rule_test:
      - {alertname: OrderloomSinkNeedsAttention, eval_time: 10m, exp_alerts: []}
      - alertname: OrderloomSinkNeedsAttention
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop, sink: history.redis}
            exp_annotations:
              summary: "The sink history.redis is behind or refuses rows. Run: orderloom sinks list"

  - name: a reaction has a dead letter
    interval: 1m
    input_series:
      - {series: 'orderloom_subscription_dead_letters{job="shop", kind="reaction", name="notify"}', values: 0 1x20}
    alert_rule_test:
      - {alertname: OrderloomReactionNeedsAttention, eval_time: 4m, exp_alerts: []}
      - alertname: OrderloomReactionNeedsAttention
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warn, job: shop, name: notify}
            exp_annotations:
              summary: "The reaction notify is behind or failing. Run: orderloom reactions list"

  - name: the relay has stopped
    interval: 1m
    input_series:
      - {series: 'orderloom_outbox_age_seconds{job="shop"}', values: 0+60x20}
      - {series: 'orderloom_cdc_retained_wal_bytes{job="shop", slot="shop"}', values: 0+600000000x20}
      - {series: 'orderloom_nodes{job="shop", role="relay"}', values: 1 0x20}
      - {series: 'orderloom_nodes{job="shop", role="processor"}', values: 2x20}
    alert_rule_test:
      - {alertname: OrderloomOutboxIsOld, eval_time: 4m, exp_alerts: []}
      - alertname: OrderloomOutboxIsOld
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: page, job: shop}
            exp_annotations:
              summary: "Events are not leaving the outbox. Check the relay and the broker."
      - {alertname: OrderloomSlotRetainsWal, eval_time: 8m, exp_alerts: []}
      - alertname: OrderloomSlotRetainsWal
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: page, job: shop, slot: shop}
            exp_annotations:
              summary: "The slot shop keeps over 1 GB of WAL. Check the relay."
      - {alertname: OrderloomRoleIsMissing, eval_time: 2m, exp_alerts: []}
      - alertname: OrderloomRoleIsMissing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: page, job: shop, role: relay}
            exp_annotations:
              summary: "No node has the role relay."

  - name: the server gives up on a slot, which then keeps no WAL
    interval: 1m
    input_series:
      - {series: 'orderloom_cdc_slot_lost{job="shop", slot="shop"}', values: 0x4 1x5}
    alert_rule_test:
      - {alertname: OrderloomSlotIsLost, eval_time: 4m, exp_alerts: []}
      - alertname: OrderloomSlotIsLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: page, job: shop, slot: shop}
            exp_annotations:
              summary: "The slot shop is lost. Run: orderloom cdc snapshot"

  - name: the database goes, and then every process
    interval: 1m
    input_series:
      - {series: 'orderloom_readable{job="shop", part="orders"}', values: 1 0x5 stale}
    alert_rule_test:
      - {alertname: OrderloomCannotBeRead, eval_time: 2m, exp_alerts: []}
      - alertname: OrderloomCannotBeRead
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: page, job: shop, part: orders}
            exp_annotations:
              summary: "No process can read its orders. Check the databases and the broker."
      - {alertname: OrderloomIsNotScraped, eval_time: 6m, exp_alerts: []}
      - alertname: OrderloomIsNotScraped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: page, job: shop}
            exp_annotations:
              summary: "No process of shop answers a scrape."
