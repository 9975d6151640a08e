version: "2"

run:
  build-tags: [guest, figures, samba]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - gocognit
    - gocritic
    - gosec
    - intrange
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    gocognit:
      min-complexity: 30
    gosec:
      excludes:
        - G103 # system calls need unsafe
        - G104 # errcheck covers this
        - G115 # wire formats narrow integers on purpose
        - G204 # running the user's command is the job
        - G304 # so is reading the files that the user names
        - G404 # simulations and jitter need seeded randomness
        - G702
        - G703
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point down the table in docs/architecture.md, never up.
    depguard:
      rules:
        client:
          files: ["${base-path}/client/**", "!$test"]
          list-mode: strict
          allow: [$gostd, golang.org/x/sys, github.com/ntpd-lite/ntpd-lite/client, github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson]
        rtc:
          files: ["${base-path}/rtc/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ntpd-lite/ntpd-lite/client
            - github.com/ntpd-lite/ntpd-lite/rtc
            - github.com/ntpd-lite/ntpd-lite/internal/sys/regularfile
          deny: &own
            - pkg: github.com/ntpd-lite/ntpd-lite
              desc: imports point down the table in docs/architecture.md
        logical-and-cristian:
          files: ["${base-path}/logical/**", "${base-path}/cristian/**", "!$test"]
          list-mode: lax
          allow: [github.com/ntpd-lite/ntpd-lite/client, github.com/ntpd-lite/ntpd-lite/rtc]
          deny: *own
        ntp:
          files: ["${base-path}/ntp/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ntpd-lite/ntpd-lite/client
            - github.com/ntpd-lite/ntpd-lite/rtc
            - github.com/ntpd-lite/ntpd-lite/cristian
            - github.com/ntpd-lite/ntpd-lite/internal/sys/netdev
          deny: *own
        above-ntp:
          files: ["${base-path}/ntp/*/**", "${base-path}/berkeley/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ntpd-lite/ntpd-lite/client
            - github.com/ntpd-lite/ntpd-lite/rtc
            - github.com/ntpd-lite/ntpd-lite/logical
            - github.com/ntpd-lite/ntpd-lite/cristian
            - github.com/ntpd-lite/ntpd-lite/ntp
            - github.com/ntpd-lite/ntpd-lite/berkeley
            - github.com/ntpd-lite/ntpd-lite/internal/sys
          deny: *own
        coord:
          files: ["${base-path}/coord/**", "${base-path}/systemd/**", "!$test"]
          list-mode: lax
          allow: [github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson]
          deny:
            - pkg: github.com/ntpd-lite/ntpd-lite/internal
              desc: imports point down the table in docs/architecture.md
        # Reading a configuration needs neither Raft nor QUIC. The linter sees only
        # direct imports, so the rule also covers the parts of coord that it allows.
        config:
          files:
            - ${base-path}/internal/config/**
            - ${base-path}/coord/budget/*.go
            - ${base-path}/coord/elect/*.go
            - ${base-path}/coord/mesh/*.go
            - ${base-path}/coord/mesh/meshkey/*.go
            - ${base-path}/coord/settings/*.go
            - "!$test"
          list-mode: lax
          allow:
            - github.com/ntpd-lite/ntpd-lite/coord/budget$
            - github.com/ntpd-lite/ntpd-lite/coord/elect$
            - github.com/ntpd-lite/ntpd-lite/coord/mesh$
            - github.com/ntpd-lite/ntpd-lite/coord/mesh/meshkey$
            - github.com/ntpd-lite/ntpd-lite/coord/settings$
          deny:
            - pkg: go.etcd.io/raft
              desc: a configuration is plain values; put the type or limit in coord/settings
            - pkg: github.com/quic-go
              desc: a configuration is plain values; put the type or limit in coord/settings
            - pkg: github.com/ntpd-lite/ntpd-lite/coord
              desc: a configuration is plain values; put the type or limit in coord/settings
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go|internal/testkit/rig/
        linters: [gosec, gocognit]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ntpd-lite/ntpd-lite]
