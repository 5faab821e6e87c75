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
          files: ["${base-path}/backend/**", "!$test"]
          list-mode: lax
          deny: [{ pkg: github.com/mountfs/mountfs/, desc: stores know nothing of what is built on them }]
          allow:
            - github.com/mountfs/mountfs/backend
            - github.com/mountfs/mountfs/internal/hadoopconf
        cache:
          files: ["${base-path}/cache/**", "!$test"]
          list-mode: lax
          deny: [{ pkg: github.com/mountfs/mountfs/, desc: caches know only the Store contract }]
          allow:
            - github.com/mountfs/mountfs/backend$
            - github.com/mountfs/mountfs/backend/listing
            - github.com/mountfs/mountfs/backend/transfer
            - github.com/mountfs/mountfs/cache/
        fuse:
          files: ["${base-path}/fuse/**", "!$test"]
          list-mode: lax
          deny: [{ pkg: github.com/mountfs/mountfs/, desc: only the commands pick a store }]
          allow:
            - github.com/mountfs/mountfs/backend$
            - github.com/mountfs/mountfs/backend/listing
            - github.com/mountfs/mountfs/backend/transfer
            - github.com/mountfs/mountfs/cache/
            - github.com/mountfs/mountfs/fuse/vfs
        mirror:
          files: ["${base-path}/internal/mirror/**", "!$test"]
          list-mode: lax
          deny: [{ pkg: github.com/mountfs/mountfs/, desc: sync knows only the Store contract }]
          allow:
            - github.com/mountfs/mountfs/backend$
            - github.com/mountfs/mountfs/backend/listing
            - github.com/mountfs/mountfs/backend/transfer
        kernel:
          files: ["$all", "!${base-path}/fuse/*.go"]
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
