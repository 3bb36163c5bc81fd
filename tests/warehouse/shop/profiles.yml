shop:
  target: skein
  outputs:
    skein:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('SKEIN_PORT') | int }}"
      user: skein
      password: ""
      dbname: skein
      schema: shop
      threads: 4
