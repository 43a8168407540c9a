version: "2"

run:
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # Imports go one way: services, then actuator, controller and store, then policy, then api.
    depguard:
      rules:
        pure:
          files: ["**/pkg/api/**", "**/pkg/policy/**", "!$test"]
          deny:
            - {pkg: k8s.io/client-go, desc: api and policy do no I/O}
            - {pkg: go.mongodb.org, desc: api and policy do no I/O}
            - {pkg: github.com/sickbay/sickbay/pkg/store, desc: api and policy do no I/O}
            - {pkg: github.com/sickbay/sickbay/pkg/kube, desc: api and policy do no I/O}
            - {pkg: github.com/sickbay/sickbay/pkg/actuator, desc: api and policy do no I/O}
            - {pkg: github.com/sickbay/sickbay/pkg/controller, desc: api and policy do no I/O}
            - {pkg: github.com/sickbay/sickbay/pkg/nodelock, desc: api and policy do no I/O}
            - {pkg: github.com/sickbay/sickbay/pkg/service, desc: api and policy do no I/O}
            - {pkg: github.com/sickbay/sickbay/deploy, desc: the caller passes the default config in}
        api:
          files: ["**/pkg/api/**", "!$test"]
          deny:
            - {pkg: github.com/sickbay/sickbay/pkg/policy, desc: policy builds on api}
        shared:
          files: ["**/pkg/**"]
          deny:
            - {pkg: github.com/sickbay/sickbay/services, desc: services build on pkg}
        without-rules:
          files: ["**/pkg/store/*.go", "**/pkg/controller/**", "**/pkg/actuator/**"]
          deny:
            - {pkg: github.com/sickbay/sickbay/pkg/policy/escalation, desc: every service would link CEL}
            - {pkg: github.com/sickbay/sickbay/pkg/policy/quarantine, desc: every service would link CEL}
            - {pkg: github.com/sickbay/sickbay/pkg/policy/rules, desc: every service would link CEL}
        reconcilers:
          files: ["**/services/fault-quarantine/**", "**/services/node-drainer/**", "**/services/maintenance-lock/**"]
          deny:
            - {pkg: k8s.io/client-go/kubernetes$, desc: a reconciler reads through kube.Reader and writes through the actuator}
            - {pkg: k8s.io/client-go/kubernetes/typed, desc: a reconciler reads through kube.Reader and writes through the actuator}
            - {pkg: k8s.io/client-go/dynamic, desc: a reconciler reads through kube.Reader and writes through the actuator}
            - {pkg: k8s.io/client-go/metadata, desc: a reconciler reads through kube.Reader and writes through the actuator}
            - {pkg: k8s.io/client-go/rest, desc: a reconciler reads through kube.Reader and writes through the actuator}
        maintenance-lock:
          files: ["**/services/maintenance-lock/**", "**/pkg/policy/maintenance/**", "**/pkg/policy/repair/**"]
          deny:
            - {pkg: github.com/sickbay/sickbay/pkg/policy/quarantine, desc: its detail is private; read the hold's repair request}
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        # Callbacks read better with their parameters named.
        - name: unused-parameter
          disabled: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Test helpers often take a parameter that only one value has needed so far.
      - path: _test\.go
        linters: [unparam]

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
