version: "2"

run:
  timeout: 10m
  build-tags: [cluster, jobs]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/mountfs/mountfs]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - nolintlint
    - reassign
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign

  settings:
    depguard:
      # Imports run one way: cmd -> fuse -> fuse/vfs -> cache -> backend. Tests may build on any layer.
      rules:
        backend:
          files: ["**/backend/**", "!$test"]
          deny:
            - { pkg: github.com/mountfs/mountfs/cache, desc: stores know nothing of caches }
            - { pkg: github.com/mountfs/mountfs/fuse, desc: stores know nothing of the file system }
        cache:
          files: ["**/cache/block/**", "**/cache/meta/**", "**/cache/prefetch/**", "**/cache/writeback/**", "!$test"]
          deny:
            - { pkg: github.com/mountfs/mountfs/fuse, desc: caches know nothing of the file system }
        vfs:
          files: ["**/fuse/vfs/**", "!$test"]
          deny:
            - { pkg: github.com/mountfs/mountfs/fuse$, desc: vfs runs without a kernel }
        core:
          files: ["**/backend/**", "!**/backend/s3block/**", "**/cache/block/**", "**/cache/meta/**", "**/cache/prefetch/**", "**/cache/writeback/**", "**/fuse/**", "!$test"]
          deny:
            - { pkg: github.com/mountfs/mountfs/backend/s3, desc: only the commands pick a store }
            - { pkg: github.com/mountfs/mountfs/backend/hdfs, desc: only the commands pick a store }
            - { pkg: github.com/mountfs/mountfs/internal/control, desc: the commands build on the core }
            - { pkg: github.com/mountfs/mountfs/internal/daemon, desc: the commands build on the core }
            - { pkg: github.com/mountfs/mountfs/internal/stores, desc: the commands build on the core }
        kernel:
          files: ["$all", "!**/fuse/*.go"]
          deny:
            - { pkg: bazil.org/fuse, desc: only package fuse speaks to the kernel }
        logging:
          files: ["$all"]
          deny:
            - { pkg: log$, desc: use log/slog }
    errcheck:
      exclude-functions: [(*text/tabwriter.Writer).Flush]
    gocritic:
      disabled-checks: [ifElseChain]
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming
    nolintlint:
      require-explanation: true
      require-specific: true
    usetesting:
      os-mkdir-temp: false

  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [bodyclose, unparam]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
