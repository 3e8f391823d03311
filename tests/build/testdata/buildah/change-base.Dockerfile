FROM base
RUN rm -r /usr/share/old && mkdir /usr/share/old && echo new >/usr/share/old/three
RUN rm -r /var/data && echo "was a folder" >/var/data
RUN rm /shared && mkdir /shared && mv /usr/share/notes /shared/
RUN chown 1000:1001 /home/app && chmod 600 /etc/group && echo "guest:x:9:9::/:/bin/sh" >>/etc/passwd
RUN touch /brief
RUN rm /brief /bin/awk
