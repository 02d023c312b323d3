# For a server on this machine. Put a viewer's token in the file `token`, beside this one.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: runlane
    scrape_interval: 15s
    authorization: {credentials_file: token}
    static_configs:
      - targets: ["127.0.0.1:8000"]
