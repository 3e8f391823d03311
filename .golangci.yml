version: "2"

run:
  build-tags: [bench, soak]

linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nilerr, noctx, nolintlint, revive, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      allow-unused: true # some apply to one platform only
      require-explanation: true
      require-specific: true
  exclusions:
    generated: lax
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
