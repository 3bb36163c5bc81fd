# Grafana fills in the variables from its own environment.
apiVersion: 1

datasources:
  - name: skein
    uid: skein
    type: grafana-postgresql-datasource
    url: $SKEIN_ADDRESS
    user: grafana
    isDefault: true
    jsonData:
      database: skein
      sslmode: $SKEIN_SSLMODE
      postgresVersion: 1500
      timescaledb: false
    secureJsonData:
      password: $SKEIN_GRAFANA_PASSWORD
