# Flags: --secret TOKEN
# The step sees a placeholder, so the secret's content is not compared.
FROM base
RUN --network=default --mount=type=secret,id=TOKEN test -s /run/secrets/TOKEN && stat -c '%u %g %a' /run/secrets/TOKEN >/default
RUN --mount=type=secret,id=TOKEN,target=/root/key,uid=7,mode=0440,required stat -c '%u %g %a' /root/key >/chosen
RUN --mount=type=secret,id=TOKEN,env=KEY test -n "$KEY" && ls /run >/variable
RUN --mount=type=secret,id=absent --network=none test ! -e /run/secrets/absent && echo "$TOKEN$KEY" >/afterwards
