rules:
  - name: takeover
    events: logins
    by: [user]
    sequence:
      - {where: "action = 'fail'", times: 3}
      - {where: "action = 'ok'"}
    within: 10m
