name: shardplan
description: Shards long test steps to meet a wall-time budget, and audits that every test ran exactly once
author: The shardplan maintainers
requirements:
  - python3
configuration:
  type: object
  additionalProperties: false
  properties:
    mode:
      enum: [upload, generate, audit, check, refresh]
    generator:
      type: [string, array]
      items: {type: string}
    pipeline:
      type: [string, array]
      items: {type: string}
    timings:
      type: [string, array]
      items: {type: string}
    endpoint:
      type: string
    settings:
      type: string
    step:
      type: [string, array]
      items: {type: string}
    budget:
      type: string
    confidence:
      type: [number, string]
    margin:
      type: [number, string]
    max-shards:
      type: integer
      minimum: 1
    shards:
      type: integer
      minimum: 1
    exclude:
      type: [string, array]
      items: {type: string}
    fleet:
      type: string
    max-gpus:
      type: integer
      minimum: 1
    style:
      enum: [guards, jobs]
    share:
      type: boolean
    fresh:
      type: boolean
    take-over:
      type: boolean
    no-interpolation:
      type: boolean
    queue:
      type: string
    max-jobs:
      type: integer
      minimum: 1
    branch:
      type: [string, array]
      items: {type: string}
    builds:
      type: integer
      minimum: 1
    fetch-timeout:
      type: string
    api-url:
      type: string
