# Prometheus alert rules. They assume a scrape job named bayesmilter.
groups:
  - name: bayesmilter
    rules:
      - alert: BayesmilterDown
        expr: up{job="bayesmilter"} == 0
        for: 2m
        annotations: {summary: "The daemon does not answer."}
      - alert: BayesmilterUnhealthy
        expr: bayesmilter_healthy == 0
        for: 5m
        annotations: {summary: "/health answers 503, and gives the reason."}
      - alert: BayesmilterMessagesSetAside
        expr: bayesmilter_quarantined_messages > 0 or bayesmilter_spool_failed_files > 0
        annotations: {summary: "Messages could not be parsed, and were skipped. Run doctor."}
      - alert: BayesmilterStoreAway
        expr: bayesmilter_store_up == 0 or bayesmilter_local_copy_age_seconds > 60
        for: 2m
        annotations: {summary: "Mail is judged from old counts, and lessons are waiting."}
      - alert: BayesmilterStoreLost
        expr: bayesmilter_store_lost == 1
        annotations: {summary: "The store has lost many of its lessons. Restore a dump."}
      - alert: BayesmilterStoreWentBack
        expr: increase(bayesmilter_store_losses_total[1h]) > 0
        annotations: {summary: "The store has lost lessons. The log says how many."}
      - alert: BayesmilterBurstHeld
        expr: delta(bayesmilter_held_votes[1h]) > 10
        annotations: {summary: "One person's votes go against everyone else's. Run status."}
      - alert: BayesmilterStoreAtRisk
        expr: bayesmilter_store_risks > 0
        for: 10m
        annotations: {summary: "Redis is nearly full, evicts, or saves nothing. Run doctor."}
      - alert: BayesmilterNotJudging
        expr: increase(bayesmilter_verdicts_total{verdict=~"unscanned|untrained"}[15m]) > 5
        annotations: {summary: "Mail is being delivered without a judgement."}
      - alert: BayesmilterDeferring
        expr: increase(bayesmilter_deferrals_total[15m]) > 5
        annotations: {summary: "The proxy cannot pass mail to its next hop."}
      - alert: BayesmilterJunkingHam
        expr: >
          sum(increase(bayesmilter_corrections_total{label="ham"}[7d]))
          > 3 + 0.005 * sum(increase(bayesmilter_verdicts_total{verdict="ham"}[7d]))
        annotations: {summary: "People rescue over 0.5% of their ham from Junk. Raise odds."}
      - alert: BayesmilterImapFailing
        expr: bayesmilter_imap_accounts{state="failing"} > 0
        for: 30m
        annotations: {summary: "Some mailboxes cannot be read. The log names them."}
      - alert: BayesmilterSpoolGrowing
        expr: bayesmilter_spooled_lessons > 100
        for: 15m
        annotations: {summary: "Lessons are waiting in the spool."}
      - alert: BayesmilterHistoryIncomplete
        expr: increase(bayesmilter_history_dropped_total[1h]) > 0
        annotations: {summary: "Deliveries are missing from the history. The log says why."}
      - alert: BayesmilterRestarting
        expr: increase(bayesmilter_restarts_total[1h]) > 2
        annotations: {summary: "Processes keep dying or hanging."}
