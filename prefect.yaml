# The deployments for the example settings, for `prefect deploy --all`. Workers need Drydock installed.
# Write the same for your own settings with: drydock deploy --dry-run > prefect.yaml
name: drydock
pull:
- prefect.deployments.steps.set_working_directory:
    directory: .
deployments:
- name: migrate
  entrypoint: drydock.flows.migrate.migrate_flow
  parameters: {}
  schedules: []
  concurrency_limit: null
  tags:
  - drydock
  work_pool: &id001
    name: drydock
    job_variables:
      env:
        DO_NOT_TRACK: '1'
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: 'false'
        PREFECT_SERVER_ANALYTICS_ENABLED: 'false'
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: 'false'
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: 'false'
        PREFECT_FLOWS_HEARTBEAT_FREQUENCY: '30'
- name: verify
  entrypoint: drydock.flows.migrate.verify_flow
  parameters: {}
  schedules: []
  concurrency_limit: null
  tags:
  - drydock
  work_pool: *id001
- name: shard
  entrypoint: drydock.flows.shards.shard_flow
  parameters: {}
  schedules: []
  concurrency_limit: null
  tags:
  - drydock
  work_pool: *id001
- name: main
  entrypoint: drydock.flows.nightly.nightly_flow
  parameters:
    catalog: /srv/market-data/catalog
    period: auto
    retention: 7d
  schedules:
  - cron: 30 2 * * *
    timezone: UTC
  concurrency_limit:
    limit: 1
    collision_strategy: CANCEL_NEW
  tags:
  - drydock
  work_pool: *id001
- name: main
  entrypoint: drydock.flows.check.check_flow
  parameters:
    catalog: /srv/market-data/catalog
  schedules:
  - cron: 0 5 * * 0
    timezone: UTC
  concurrency_limit:
    limit: 1
    collision_strategy: CANCEL_NEW
  tags:
  - drydock
  work_pool: *id001
- name: main
  entrypoint: drydock.flows.promote.promote_flow
  parameters:
    catalog: /srv/market-data/catalog
    staging: /srv/market-data/staging
    environments:
    - live
    allow_absent: true
  schedules:
  - cron: '*/5 * * * *'
    timezone: UTC
  concurrency_limit:
    limit: 1
    collision_strategy: CANCEL_NEW
  tags:
  - drydock
  work_pool: *id001
