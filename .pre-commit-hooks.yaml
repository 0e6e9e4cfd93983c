- id: shardplan-check
  name: shardplan check
  description: Proves that sharded Buildkite steps run each test exactly once.
  entry: shardplan check
  language: python
  files: ^(\.buildkite|pipelines)/
  pass_filenames: false
