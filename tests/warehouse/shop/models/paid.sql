SELECT * FROM {{ source('public', 'orders') }} WHERE total > 0
