{{ config(materialized='table') }}
SELECT ts::date AS day, sum(total) AS total FROM {{ ref('sales') }} GROUP BY 1
