apiVersion: v3.1.0
kind: DataContract
id: customers
name: customers
version: '1.0.0'
status: active
schema:
  - name: customers
    logicalType: object
    properties:
      - name: id
        logicalType: integer
        required: true
        primaryKey: true
        primaryKeyPosition: 1
      - name: name
        logicalType: string
      - name: joined
        logicalType: date
