# Every process reports the same gauges of the whole system, so each rule takes their maximum.
# Give each Orderloom installation its own `job`.
groups:
  - name: orderloom-orders
    rules:
      - alert: OrderloomOrdersNeedAttention
        expr: max by (job, flow) (orderloom_orders_needing_attention) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} orders of {{ $labels.flow }} need a person. The console says why."

      - alert: OrderloomBacklogIsOld
        expr: max by (job, flow) (orderloom_backlog_age_seconds) > 60
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Orders of {{ $labels.flow }} wait over a minute for a node. Add processors."

      - alert: OrderloomOrdersAreLate
        expr: max by (job, flow) (orderloom_orders_late) > 0
        for: 5m
        labels: {severity: warn}
        annotations:
          summary: "{{ $value }} orders of {{ $labels.flow }} are late. The flow's page says where."

      - alert: OrderloomPauseGoesOn
        expr: max by (job, flow, step) (orderloom_pause_seconds) > 3600
        labels: {severity: warn}
        annotations:
          summary: "A pause of {{ $labels.flow }} has lasted over an hour. Was it forgotten?"

      - alert: OrderloomLimitQueueIsOld
        expr: max by (job, limit) (orderloom_limit_wait_seconds) > 3600
        for: 5m
        labels: {severity: warn}
        annotations:
          summary: "Orders wait over an hour for the limit {{ $labels.limit }}."

      - alert: OrderloomScheduleIsBehind
        expr: |
          max by (job, schedule) (orderloom_schedule_failed_ticks) > 0
          or max by (job, schedule) (orderloom_schedule_overdue_seconds) > 60
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "The schedule {{ $labels.schedule }} has not made all its orders."

      - alert: OrderloomManyOrdersFail
        # The count of ended orders only rises, and needs no scrape of the node that ended them.
        expr: |
          max by (job, flow) (delta(orderloom_orders{status="FAILED"}[10m])) > 10
          and
          max by (job, flow) (delta(orderloom_orders{status="FAILED"}[10m]))
            > max by (job, flow) (delta(orderloom_orders{status="COMPLETE"}[10m])) / 3
        for: 15m
        labels: {severity: warn}
        annotations:
          summary: "Over a quarter of the orders of {{ $labels.flow }} fail."

      - alert: OrderloomTakeoversGoOn
        expr: sum by (job) (increase(orderloom_takeovers_total[10m])) > 0
        for: 20m
        labels: {severity: warn}
        annotations:
          summary: "Nodes keep losing their orders. Look for crashes and frozen processes."

      - alert: OrderloomProcessesKeepDying
        expr: sum by (job, roles) (increase(orderloom_process_replacements_total[10m])) > 0
        for: 20m
        labels: {severity: warn}
        annotations:
          summary: "The process for {{ $labels.roles }} keeps being replaced. The log says why."

  - name: orderloom-views
    rules:
      - alert: OrderloomViewIsBehind
        expr: max by (job, view) (orderloom_view_lag_seconds) > 30
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The view {{ $labels.view }} has been behind for minutes. The console says why."

      - alert: OrderloomViewHasStopped
        expr: max by (job, view) (orderloom_view_stopped) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The view {{ $labels.view }} cannot read on. The console names the remedy."

      - alert: OrderloomDeadLetters
        expr: max by (job, view) (orderloom_view_dead_letters) > 0
        for: 15m
        labels: {severity: warn}
        annotations:
          summary: "The view {{ $labels.view }} has dead letters. Retry or discard them."

      - alert: OrderloomViewHasDrifted
        expr: max by (job, view) (orderloom_view_drift) > 0
        for: 5m
        labels: {severity: warn}
        annotations:
          summary: "Run: orderloom views reconcile {{ $labels.view }} --all --repair"

      - alert: OrderloomSinkNeedsAttention
        expr: >
          max by (job, sink) (orderloom_sink_fresh) == 0
          or max by (job, sink) (orderloom_sink_dead_letters) > 0
        for: 15m
        labels: {severity: warn}
        annotations:
          summary: "The sink {{ $labels.sink }} is behind or refuses rows. Run: orderloom sinks list"

      - alert: OrderloomReactionNeedsAttention
        expr: >
          max by (job, name) (orderloom_subscription_lag_seconds{kind="reaction"}) > 60
          or max by (job, name) (orderloom_subscription_dead_letters{kind="reaction"}) > 0
          or max by (job, name) (orderloom_subscription_stopped{kind="reaction"}) > 0
          or max by (job, name) (orderloom_subscription_held{kind="reaction"}) == 0
        for: 5m
        labels: {severity: warn}
        annotations:
          summary: "The reaction {{ $labels.name }} is behind or failing. Run: orderloom reactions list"

      - alert: OrderloomOutboxIsOld
        expr: max by (job) (orderloom_outbox_age_seconds) > 30
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Events are not leaving the outbox. Check the relay and the broker."

      - alert: OrderloomSlotRetainsWal
        expr: max by (job, slot) (orderloom_cdc_retained_wal_bytes) > 1e9
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "The slot {{ $labels.slot }} keeps over 1 GB of WAL. Check the relay."

      # A lost slot keeps no WAL, so the rule above falls silent just then.
      - alert: OrderloomSlotIsLost
        expr: max by (job, slot) (orderloom_cdc_slot_lost) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The slot {{ $labels.slot }} is lost. Run: orderloom cdc snapshot"

  - name: orderloom-nodes
    rules:
      - alert: OrderloomRoleIsMissing
        expr: max by (job, role) (orderloom_nodes{role!="web"}) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No node has the role {{ $labels.role }}."

      # Without the next two, the rules above would fall silent in the worst outages.
      - alert: OrderloomCannotBeRead
        expr: max by (job, part) (orderloom_readable) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No process can read its {{ $labels.part }}. Check the databases and the broker."

      - alert: OrderloomIsNotScraped
        expr: |
          max by (job) (max_over_time(orderloom_readable[1d]))
          unless max by (job) (orderloom_readable)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No process of {{ $labels.job }} answers a scrape."
