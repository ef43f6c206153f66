tests:
  - name: three failures and a success with no second factor
    rule: takeover
    fields: {user: u7}
    timeline:
      - {at: 0s, fields: {action: fail}, times: 3, every: 10s}
      - {at: 1m, fields: {action: ok}}
    expect:
      - {at: 10m, labels: {user: u7}}

  - name: a second factor in time
    rule: takeover
    fields: {user: u7}
    timeline:
      - {at: 0s, fields: {action: fail}, times: 3, every: 10s}
      - {at: 1m, fields: {action: ok}}
      - {at: 6m, fields: {action: mfa}}

  - name: Berlin to Paris in a morning, and on to Sydney in an hour
    rule: impossible_travel
    fields: {user: u7, action: ok}
    timeline:
      - {at: 0h, fields: {lat: 52.52, lon: 13.40}}
      - {at: 4h, fields: {lat: 48.86, lon: 2.35}}
      - {at: 5h, fields: {lat: -33.87, lon: 151.21}}
    expect: [{at: 5h}]

  - name: someone who works mornings and nights is odd only at 03:00
    rule: odd_hour
    start: 2026-01-05
    fields: {user: u7, action: ok}
    timeline:
      - {at: 8h, times: 30, every: 1d}
      - {at: 23h50m, times: 30, every: 1d}
      - {at: 31d10m}
      - {at: 31d3h}
      - {at: 31d8h20m}
    expect: [{at: 31d3h}]

  - name: one address tries many users
    rule: password_spraying
    fields: {ip: 192.0.2.7, action: fail}
    timeline:
      - {at: 0s, fields: {user: u1}, times: 20, every: 1s}
      - {at: 1m, fields: {user: u2}}
      - {at: 2m, fields: {user: u3}}
      - {at: 3m, fields: {user: u4}}
      - {at: 4m, fields: {user: u5}}
    expect: [{at: 3m}]

  - name: both in either order, but within the hour
    rule: beer_and_diapers
    timeline:
      - {at: 0m, fields: {customer: c1, item: Diapers}}
      - {at: 0m, fields: {customer: c2, item: beer}}
      - {at: 5m, fields: {customer: c1, item: " BEER"}}
      - {at: 61m, fields: {customer: c2, item: diapers}}
    expect: [{at: 5m, labels: {customer: c1}}]

  - name: a farmer may buy what a newcomer may not
    rule: bulk_fertilizer
    fields: {item: Fertilizer}
    timeline:
      - {at: 0d, fields: {customer: farmer, quantity: 400}, times: 3, every: 1m}
      - {fields: {customer: farmer, quantity: 500}, times: 2, every: 1m}
      - {at: 1d, fields: {customer: gardener, quantity: 2}, times: 300, every: 1h}
      - {at: 30d, fields: {customer: farmer, quantity: 480}}
      - {at: 30d, fields: {customer: newcomer, quantity: 480}}
    expect: [{labels: {customer: newcomer}}]

  - name: a probe and a large payment, unless the holder confirms
    rule: card_testing
    timeline:
      - {at: 0m, fields: {card: k1, amount: 1, shop: a}}
      - {at: 0m, fields: {card: k2, amount: 1, shop: a}}
      - {at: 1m, events: confirmations, fields: {card: k2}}
      - {at: 2m, fields: {card: k1, amount: 900, shop: a}}
      - {at: 3m, fields: {card: k1, amount: 900, shop: b}}
      - {at: 3m, fields: {card: k2, amount: 900, shop: b}}
    expect: [{at: 3m, labels: {card: k1}}]

  - name: each order needs its own payment
    rule: unpaid_order
    fields: {customer: c1}
    timeline:
      - {at: 0m, fields: {status: placed, order_id: o1}}
      - {at: 1m, fields: {status: placed, order_id: o2}}
      - {at: 2m, fields: {status: placed, order_id: o3}}
      - {at: 9m, events: payments, fields: {order_id: o2}}
    expect: [{at: 30m}, {at: 32m}]

  - name: a large payout months after the address changed
    rule: payout_after_new_address
    fields: {account: a1}
    timeline:
      - {at: 0d, fields: {action: payout, amount: 100}, times: 6, every: 1w}
      - {at: 50d, fields: {action: new_address}}
      - {at: 60d, fields: {action: payout, amount: 120}}
      - {at: 200d, fields: {action: payout, amount: 5000}}
    expect: [{at: 200d}]

  - name: errors after a deploy, with and without a rollback
    rule: bad_deploy
    timeline:
      - {at: 0m, fields: {service: cart, action: deploy}}
      - {at: 0m, fields: {service: search, action: deploy}}
      - {at: 4m, findings: errors, fields: {service: cart, kind: opened}}
      - {at: 4m, findings: errors, fields: {service: search, kind: opened}}
      - {at: 9m, fields: {service: search, action: rollback}}
    expect: [{at: 14m, labels: {service: cart}}]
