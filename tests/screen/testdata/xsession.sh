# Starts X, and logs what its pointer does to /tmp/events. There is no udev, so
# the devices are named by hand.
set -eu

tablet=$(grep -l Tablet /sys/class/input/event*/device/name | cut -d/ -f5)
cat > /etc/X11/xorg.conf <<END
Section "ServerFlags"
  Option "AutoAddDevices" "off"
EndSection
Section "Module"
  Disable "glx"
EndSection
Section "Device"
  Identifier "card"
  Driver "modesetting"
  Option "AccelMethod" "none"
EndSection
Section "InputDevice"
  Identifier "tablet"
  Driver "evdev"
  Option "Device" "/dev/input/$tablet"
  Option "CorePointer"
EndSection
END
export DISPLAY=:0
setsid Xorg :0 vt2 -noreset >/tmp/xorg.log 2>&1 &
until xsetroot -solid '#204060' 2>/dev/null; do
  kill -0 $! || { cat /tmp/xorg.log; exit 1; }
  sleep 0.5
done
setsid stdbuf -oL xev -root -event button >/tmp/events 2>&1 &
until xwininfo -root -events | grep -q ButtonPress; do sleep 0.5; done
# A white square with its top left corner at 1500,300.
setsid xlogo -geometry 90x90+1500+300 -bw 0 -bg white -fg white >/dev/null 2>&1 &
