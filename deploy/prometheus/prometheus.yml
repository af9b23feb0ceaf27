global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

# Compose answers a service's name with the address of each of its containers.
scrape_configs:
  - job_name: acpq-coordinator
    dns_sd_configs: [{names: [coordinator], type: A, port: 9464}]
  - job_name: acpq-worker
    dns_sd_configs: [{names: [worker], type: A, port: 9464}]
