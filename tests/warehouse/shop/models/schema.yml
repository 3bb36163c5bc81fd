sources:
  - name: public
    tables:
      - name: orders

models:
  - name: sales
    columns:
      - name: id
        data_tests: [unique, not_null]
