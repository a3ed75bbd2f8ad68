version: "2"

run:
  timeout: 10m

linters:
  default: none
  enable:
    - errcheck
    - errorlint
    - gocritic
    - gosec
    - govet
    - ineffassign
    - lll
    - misspell
    - nolintlint
    - revive
    - staticcheck
    - unconvert
    - unused
  settings:
    errcheck:
      exclude-functions:
        # These write to a terminal, a hash, or a writer whose Flush is checked.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gosec:
      excludes:
        - G104 # errcheck does this
        # Reading the files and running the programs that its user names is muster's job.
        - G204
        - G304
        - G702
        - G703
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A deferred Close is only ever of something that was read, or of a connection.
      - linters: [errcheck]
        source: "^\\s*defer .*\\.Close\\(\\)$"

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
