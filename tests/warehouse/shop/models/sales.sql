{{ config(
    materialized='incremental',
    unique_key='id',
    indexes=[{'columns': ['id'], 'unique': true}],
    post_hook="ALTER TABLE {{ this }} SET (partition_by = 'ts')"
) }}
SELECT * FROM {{ ref('paid') }}
{% if is_incremental() %} WHERE ts >= (SELECT max(ts) FROM {{ this }}) {% endif %}
